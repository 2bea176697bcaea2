"""The benchmark of a whole layer runs, at a tiny size, and notices a contender that computes something else."""

import numpy as np
import pytest

from benchmarks.moe_layer.__main__ import RESULTS, main, require_agreement
from benchmarks.moe_layer.measure import Measurement


def test_the_compiled_and_the_eager_layer_agree(capsys):
    main(["--size", "tiny", "--routing", "skewed", "--only", "ours,ours-eager"])
    title, *rows = capsys.readouterr().out.splitlines()
    assert title.endswith("skewed routing") and [row.split()[0] for row in rows] == ["ours", "ours-eager"]


@pytest.mark.parametrize("wrong", [1.001, np.nan])
def test_a_wrong_contender_is_caught(wrong):
    right = [np.ones(3) for _ in RESULTS]
    with pytest.raises(SystemExit, match="ours and rival differ in d_down"):
        require_agreement(
            {"ours": Measurement(1, 1, right), "rival": Measurement(1, 1, [*right[1:], right[0] * wrong])}
        )
