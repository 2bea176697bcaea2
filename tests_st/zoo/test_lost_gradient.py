"""The fault of MindSpore that docs/adapters.md warns of. Our Cells do not have it."""

import json
import re

from tests_st.harness.launching import assert_succeeded, simulate


def test_accumulation_with_a_sharded_optimizer_loses_the_gradient_of_what_a_layout_splits_over_all_cards(tmp_path):
    run = simulate("--cards=2", "-m", "tests_st.zoo.programs.lost_gradient", cwd=tmp_path)
    assert_succeeded(run)
    rows = [json.loads(row) for row in re.findall(r"\[rank 0\] gradients (.*)", run.stdout)]
    right = [[2.0] * 4] * 4  # A card's half, with 1 from each micro-batch.
    assert [accumulated for _, _, accumulated in rows] == [right] * 4
    returned = {name: gradient for name, gradient, _ in rows}
    assert returned == {"tuples": right, "layouts": 0, "ours": right, "ours, cast": right}
