"""`python -m ms_ops check` on CPU, and the ways in which it fails."""

import re
import runpy
from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest

from ms_ops import check, library, testing
from ms_ops.check import headers, operators
from tests_st.cases import BY_NAME, OPERATORS
from tests_st.harness.launching import assert_succeeded, python

HEADER = """/* aclnnAddNGetWorkspaceSize(old) */
ACLNN_API aclnnStatus aclnnAddNGetWorkspaceSize(const aclTensorList *tensors,  // the inputs
    %s aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);"""
MODES = ("eager", "jit")
FALLBACK = "eager with MS_OPS_EAGER=custom"


def parsed(report):
    """The facts and the verdicts of a report, each by its label, and the last line. Any other line is an error."""
    *lines, summary = report.splitlines()
    facts = [re.fullmatch(r"([\w ]+): +(\S.*)", line) for line in lines]
    verdicts = [re.fullmatch(r"(.+, (?:eager|jit|eager with \S+)) +(ok|FAILED: .+)", line) for line in lines]
    assert all(fact or verdict for fact, verdict in zip(facts, verdicts, strict=True)), report
    return *(dict(each.groups() for each in matches if each) for matches in (facts, verdicts)), summary


def test_it_passes_and_covers_every_operator():
    run = python("-m", "ms_ops", "check", "--device", "cpu")
    assert_succeeded(run)
    facts, verdicts, summary = parsed(run.stdout)
    assert (facts["MindSpore"], facts["device"], summary) == (ms.__version__, "CPU", "All checks passed")
    assert facts["instruction set"] in ("portable", "avx2", "avx512") and int(facts["CPU threads"]) >= 1
    assert set(verdicts.values()) == {"ok"}
    names = {operator.name.removesuffix("_grad") for operator in OPERATORS} - {"rotary_position_embedding"}
    names |= {f"rotary_position_embedding {mode}" for mode in ("half", "interleave", "quarter", "interleave-half")}
    labels = {name + where for name in names for where in ("", " in a float16 model", " in a float32 model")}
    labels |= {"tensor_move of 400 KB", "add_n of one tensor of 400 KB"}
    labels |= {"rotary_position_embedding of 64 channels in mode 3"}
    labels |= {f"nsa_compress {side} the repeat limit" for side in ("within", "past")}
    assert set(verdicts) == {f"{label}, {mode}" for label in labels for mode in (*MODES, FALLBACK)}
    assert facts["eager calls"] == "the launcher"


def test_a_missing_device_is_reported():
    run = python("-m", "ms_ops", "check", "--device", "Ascend", environment={"PYTHONPATH": "."})
    assert run.returncode == 1
    assert re.search(r"^FAILED to start on Ascend: \S", run.stdout, re.MULTILINE)
    assert "All checks passed" not in run.stdout.splitlines()


def test_control_a_wrong_answer_fails(monkeypatch, capsys):
    rope = BY_NAME["rotary_position_embedding"]
    wrong = replace(rope, reference=lambda **arguments: 1.01 * rope.reference(**arguments))
    half = rope.machine_checks[0]._replace(large=True)  # and so not in mixed precision too
    monkeypatch.setattr(operators, "_listed", lambda: [(wrong, half._replace(variant="wrong")), (rope, half)])
    assert not check.run(None)
    _, verdicts, summary = parsed(capsys.readouterr().out)
    assert summary == "3 checks FAILED"
    for mode in (*MODES, FALLBACK):
        assert verdicts[f"{rope.name} wrong, {mode}"].startswith("FAILED: in call 1, the output is (2, 3, 2, 8) [")
        assert verdicts[f"{rope.name} half, {mode}"] == "ok"


@pytest.mark.parametrize("mode", MODES)
def test_control_an_operator_that_a_cast_spoils_fails(mode):
    @library.operator(f"test_check::overflows_{mode}", "x[n] -> y[n]")
    def overflows_in_half(x: ms.Tensor) -> ms.Tensor:
        return x * 1000 * 1000 / 1000 / 1000

    arguments = overflows_in_half, [{"x": np.linspace(-1, 1, 4, dtype=np.float32)}], lambda x: x
    testing.check_operator(*arguments, checks=[mode])
    with pytest.raises(AssertionError, match=r"in call 1, the output is \(4,\) \["):
        testing.check_operator(*arguments, checks=[mode], cast_to="float16")


@pytest.mark.parametrize(("extra", "agrees"), [("", True), ("int64_t axis,", False)])
def test_headers_are_compared(extra, agrees, tmp_path, monkeypatch):
    (tmp_path / "include/aclnnop").mkdir(parents=True)
    (tmp_path / "include/aclnnop/aclnn_add_n.h").write_text(HEADER % extra)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    verdicts = {function: (passed, words) for function, passed, words in headers.compare()}
    assert verdicts["aclnnAddN"][0] == agrees
    assert verdicts["aclnnMoeTokenPermute"] == (True, "not compared: no header, and no such function")


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_another_mindspore_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(ms, "__version__", "2.11.0")
    with pytest.raises(ImportError, match=r"internals of MindSpore 2\.10.*found 2\.11\.0"):
        runpy.run_module("ms_ops._runtime.private_api")
