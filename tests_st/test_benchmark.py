"""The benchmark runs, on tiny sizes, and notices a contender that computes something else. Nothing here is timed."""

import dataclasses
import re
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
import yaml
from mindspore import Tensor

import ms_ops
from benchmarks.__main__ import DEFAULT_CONFIG, main
from benchmarks.cases import rope
from benchmarks.config import Config, load_config
from benchmarks.contenders import CONTENDERS, memory_copy
from benchmarks.measure import Disagreement, measure

TINY = {
    "dtypes": ["float32", "bfloat16"],
    "rounds": 1,
    "slow_seconds": 1,
    "sizes": {
        "rope": [{"layout": "BSND", "batch": 2, "heads": 3, "sequence": 5, "head_size": 8}],
        "add_n": [{"count": 3, "elements": 37}],
        "moe": [{"tokens": 9, "hidden": 6, "top_k": 2, "experts": 4, "ranks": 2}],
        "nsa": [{"sequences": 2, "length": 8, "heads": 3, "head_size": 5, "block": 4, "stride": 2}],
        "l2_normalize": [{"batch": 2, "rows": 3, "columns": 5}],
        "in_training_reduce": [{"batch": 2, "channels": 3, "height": 4, "width": 5}],
        "copies": [{"elements": 37}],
    },
}


def run(directory, *arguments, **changes):
    path = directory / "bench.yaml"
    path.write_text(yaml.safe_dump({**TINY, **changes}))
    main(["--config", str(path), *arguments])


def test_every_operator_gets_a_checked_row(tmp_path, capsys):
    run(tmp_path, "--only", r"float32|^rope_grad dx BSND")
    header, *rows = (re.split(r" {2,}", line) for line in capsys.readouterr().out.split("\n\n")[1].splitlines())
    rows = [dict(zip(header, row, strict=True)) for row in rows]
    expected = [(case.operator, "float32") for case in Config(**TINY).cases()] + [("rope_grad dx", "bfloat16")]
    assert sorted((row["operator"], row["dtype"]) for row in rows) == sorted(expected)
    for row in rows:
        assert float(row["ours/copy"]) > 0 and row["net/bare"] != "-" and "not compared" not in row["notes"]
        assert (row["builtins ms"] == "n/a") == (row["dtype"] == "bfloat16") == ("no bfloat16 in" in row["notes"])


def test_a_wrong_contender_is_caught():
    def wrong(x, cos, sin):
        return ms_ops.rotary_position_embedding(x, cos, sin, 1)

    case = next(rope.cases(**TINY["sizes"]["rope"][0]))
    case = dataclasses.replace(case, formulations={**case.formulations, "ms_ops": {"wrong": wrong}})
    with pytest.raises(Disagreement, match="ours/wrong and builtins/whole differ"):
        measure(case, case.inputs(), "float32", CONTENDERS, Config(**TINY))


@pytest.mark.parametrize("method", memory_copy.METHODS)
@pytest.mark.parametrize("size", [1, 1000, 3_000_017])
def test_the_yardstick_copies_every_byte_and_no_more(method, size):
    source, target = memory_copy.aligned_buffer(size), memory_copy.aligned_buffer(size + 80)[16:]
    target.fill(1)
    source[:] = np.random.default_rng(0).integers(2, 256, size)
    memory_copy.copy(method, target[:size], source, 3)
    assert np.array_equal(target[:size], source) and np.all(target[size:] == 1)
    compiled = ms.jit(memory_copy.operator(method))
    assert np.array_equal(compiled(Tensor(source), Tensor([3], ms.int64)).asnumpy(), source)


def test_the_shipped_config_covers_every_family():
    families = {path.stem for path in Path(rope.__file__).parent.glob("[a-z]*.py")}
    config = load_config(DEFAULT_CONFIG)
    assert set(config.sizes) == set(TINY["sizes"]) == families
    assert {case.operator for case in config.cases()} == {case.operator for case in Config(**TINY).cases()}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"round": 3}, "'round'"),
        ({"dtypes": ["float64"]}, "dtypes must list"),
        ({"sizes": {"softmax": []}}, "unknown family 'softmax'"),
        ({"sizes": {"add_n": [{"count": 0, "elements": 4}]}}, "sizes.add_n.count must be a positive"),
    ],
)
def test_bad_config_names_the_cause(tmp_path, changes, message):
    with pytest.raises(SystemExit, match=message):
        run(tmp_path, **changes)
