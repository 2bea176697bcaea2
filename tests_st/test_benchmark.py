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
from benchmarks import report
from benchmarks.__main__ import DEFAULT_CONFIG, main
from benchmarks.config import Config, load_config
from benchmarks.contenders import CONTENDERS, memory_copy, pytorch
from benchmarks.measure import Disagreement, measure
from benchmarks.results import Result, Run
from ms_ops.ops.rope import cases as rope
from ms_ops.testing.cases import families

SIZES = {name: [family.TINY_BENCHMARK] for name, family in families().items()}
TINY = {
    "dtypes": ["float32", "bfloat16"],
    "rounds": 1,
    "slow_seconds": 1,
    "alone_above_mb": 1,
    "sizes": {"usual": SIZES},
}
WITHOUT_TORCH = {name: contender for name, contender in CONTENDERS.items() if not name.startswith("torch")}


def run(directory, *arguments, **changes):
    path = directory / "bench.yaml"
    path.write_text(yaml.safe_dump({**TINY, **changes}, sort_keys=False))
    main(["--config", str(path), *arguments])


def printed_rows(capsys):
    header, *rows = (re.split(r" {2,}", line) for line in capsys.readouterr().out.split("\n\n")[1].splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_every_operator_gets_a_checked_row(tmp_path, capsys):
    only = "^(?!rope).* float32|interleave-half.* float32"
    run(tmp_path, "--only", only, "--contenders", "ours,builtins")
    rows = printed_rows(capsys)
    cases = [case for case in Config(**TINY).cases("usual") if re.search(only, f"{case.label} float32")]
    assert [row["case"] for row in rows] == [case.label for case in cases]
    assert {case.operator for case in cases} == {case.operator for case in Config(**TINY).cases("usual")}
    assert all(float(row["builtins/ours"]) > 0 and "not compared" not in row["notes"] for row in rows)


def test_a_contender_that_cannot_run_says_why(tmp_path, capsys):
    sizes = {"usual": SIZES, "large": {"copies": [{"elements": 300_000}]}}
    only = "^rope_grad dx BSND half .* bfloat16|^assign 300000 float32"
    options = ["--sizes", "usual,large", "--contenders", ",".join(WITHOUT_TORCH), "--save", str(tmp_path / "run.json")]
    run(tmp_path, "--only", only, *options, sizes=sizes)
    usual, large = printed_rows(capsys)
    assert float(usual["ours/copy"]) > 0 and usual["net/bare"] != "-" and "not compared" not in usual["notes"]
    assert usual["builtins ms"] == "n/a" and "no bfloat16 in" in usual["notes"]
    assert large["copy ms"] == "n/a" and "left out above 1 MB" in large["notes"]
    assert [result.scale for result in Run.load(tmp_path / "run.json").results] == ["usual", "large"]


@pytest.mark.parametrize("name", ["torch", "torch.compile"])
def test_a_missing_pytorch_is_named(name, monkeypatch):
    monkeypatch.setattr(pytorch, "version", lambda: None)
    case = next(rope.benchmarks(**SIZES["rope"][0]))
    row = measure(case, case.inputs(), "float32", {name: CONTENDERS[name]}, Config(**TINY))
    assert not row.timings and "PyTorch is not installed" in row.unavailable[name]


@pytest.mark.skipif(pytorch.version() is None, reason=pytorch.MISSING)
def test_pytorch_computes_the_same(tmp_path, capsys):
    run(tmp_path, "--only", "^(rope BSND quarter|moe_unpermute_with_ep) .* float32", "--contenders", "ours,torch")
    assert all(float(row["torch/ours"]) > 0 and "not compared" not in row["notes"] for row in printed_rows(capsys))


def test_the_report_takes_each_ratio_from_one_run(tmp_path):
    def saved(name, *rows):
        results = [Result(operator, "", scale, scale, "float32", size, times) for operator, scale, size, times in rows]
        Run("a CPU", results).save(tmp_path / name)
        return str(tmp_path / name)

    first = saved(
        "first.json",
        ("rope", "usual", 100, {"ours": 2, "copy": 1, "torch": 1}),
        ("rope", "large", 1000, {"ours": 22}),
        ("add_n", "usual", 100, {"ours": 1, "copy": 1}),
    )
    second = saved(
        "second.json",
        ("rope", "usual", 100, {"ours": 4, "copy": 4, "torch": 9, "torch.compile": 2}),
        ("add_n", "usual", 100, {"ours": 1, "torch": 8, "torch.compile": 9}),
    )
    report.main([first, second, "--markdown", str(tmp_path / "table.md")])
    text = re.sub(" +", " ", (tmp_path / "table.md").read_text())
    assert "| RoPE forward and dx / copy | at most 1.15 | 1 | 2.00 | 2.00 | rope float32 | 1 missed |" in text
    assert "| at most 1.05 | 1 | 1.00 | 1.00 | add_n float32 | met |" in text
    assert "| at least 1, mean 2 | 2 | 2.00 | 0.50 | rope float32 | 1 missed" in text
    assert "| MoE gradients / copy | at most 1.3 | 0 | - | - | - | not measured |" in text
    assert "| rope | 2.00 | 0.50 | 1.10 |" in text


def test_a_wrong_contender_is_caught():
    def wrong(x, cos, sin):
        return ms_ops.rotary_position_embedding(x, cos, sin, 1)

    case = next(rope.benchmarks(**SIZES["rope"][0]))
    case = dataclasses.replace(case, formulations={**case.formulations, "ms_ops": {"wrong": wrong}})
    with pytest.raises(Disagreement, match="ours/wrong and builtins/whole differ"):
        measure(case, case.inputs(), "float32", WITHOUT_TORCH, Config(**TINY))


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


@pytest.mark.parametrize("size", [1, 1000, 3_000_017])
def test_the_reading_yardstick_reads_every_byte(size):
    source = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    assert ms.jit(memory_copy.reader())(Tensor(source), Tensor([3], ms.int64)).item() == np.bitwise_xor.reduce(source)


def test_the_shipped_config_covers_every_family():
    config = load_config(DEFAULT_CONFIG)
    assert set(SIZES) == {path.parent.name for path in Path(rope.__file__).parents[1].glob("*/__init__.py")}
    usual, decode, large = (config.cases(scale) for scale in ("usual", "decode", "large"))
    assert {case.operator for case in usual} == {case.operator for case in Config(**TINY).cases("usual")}
    for case, small, big in zip(usual, decode, large, strict=True):
        assert (case.operator, case.variant) == (small.operator, small.variant) == (big.operator, big.variant)
        assert big.floats_moved == pytest.approx(10 * case.floats_moved, rel=0.02)
        judged = [report.PRODUCTS, *(operators for _, operators, _ in report.COPY_TARGETS)]
        assert sum(bool(re.fullmatch(operators, case.operator)) for operators in judged) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"round": 3}, "'round'"),
        ({"dtypes": ["float64"]}, "dtypes must list"),
        ({"sizes": {"usual": {"softmax": []}}}, "unknown family 'softmax'"),
        ({"sizes": {"usual": {"add_n": [{"count": 0, "elements": 4}]}}}, "sizes.usual.add_n.count must be a positive"),
    ],
)
def test_bad_config_names_the_cause(tmp_path, changes, message):
    with pytest.raises(SystemExit, match=message):
        run(tmp_path, **changes)
