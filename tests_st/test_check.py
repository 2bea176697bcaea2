"""`python -m ms_ops check` on CPU, and the ways in which it fails."""

import re
import runpy
from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest

from ms_ops import check
from ms_ops.check import answers, headers, large, mixed, trial
from tests_st.cases import OPERATORS
from tests_st.harness.launching import assert_succeeded, python

HEADER = """/* aclnnAddNGetWorkspaceSize(old) */
ACLNN_API aclnnStatus aclnnAddNGetWorkspaceSize(const aclTensorList *tensors,  // the inputs
    %s aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);"""
MODES = ("eager", "jit")


def parsed(report):
    """The facts and the verdicts of a report, each by its label, and the last line. Any other line is an error."""
    *lines, summary = report.splitlines()
    facts = [re.fullmatch(r"([\w ]+): +(\S.*)", line) for line in lines]
    verdicts = [re.fullmatch(r"(.+, (?:eager|jit)) +(ok|FAILED: .+)", line) for line in lines]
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
    labels |= {f"nsa_compress {side} the repeat limit" for side in ("within", "past")}
    assert set(verdicts) == {f"{label}, {mode}" for label in labels for mode in MODES}


def test_a_missing_device_is_reported():
    run = python("-m", "ms_ops", "check", "--device", "Ascend", environment={"PYTHONPATH": "."})
    assert run.returncode == 1
    assert re.search(r"^FAILED to start on Ascend: \S", run.stdout, re.MULTILINE)
    assert "All checks passed" not in run.stdout.splitlines()


def test_control_a_wrong_answer_fails(monkeypatch, capsys):
    right = answers.answers()[0]
    wrong = replace(right, label="wrong", formula=lambda *inputs: 1.01 * right.formula(*inputs))
    for module, chosen in ((answers, [wrong, right]), (large, []), (mixed, [])):
        monkeypatch.setattr(module, "answers", lambda *device, chosen=chosen: chosen)
    assert not check.run(None)
    _, verdicts, summary = parsed(capsys.readouterr().out)
    assert summary == "2 checks FAILED"
    for mode in MODES:
        assert verdicts[f"wrong, {mode}"].startswith("FAILED: in call 1, the output is (2, 3, 2, 8) [")
        assert verdicts[f"{right.label}, {mode}"] == "ok"


def problem_with_a_copy(ours, size=4):
    return trial.problem_with(trial.Answer("copy", ours, lambda x: x, [(size,)]), False)


def test_control_a_stale_buffer_shows_in_the_second_call():
    first = []

    def stale(x):
        first.append(x.asnumpy().copy())
        return x + ms.Tensor(first[0] - x.asnumpy())

    assert problem_with_a_copy(stale).startswith("in call 2, the output is (4,) [")


def test_control_an_overwritten_input_shows():
    def overwriting(x):
        x.asnumpy()[0] = 7
        return x * 1

    assert problem_with_a_copy(overwriting) == "in call 1, input 0 was overwritten"


@pytest.mark.parametrize(("size", "words"), [(4, r"is \(4,\) \["), (100_000, "along a random direction is ")])
def test_control_one_lost_element_of_a_gradient_shows(size, words):
    first = ms.Tensor(np.arange(size) == 0)
    assert problem_with_a_copy(lambda x: ms.ops.select(first, x, x), size) is None
    problem = problem_with_a_copy(lambda x: ms.ops.select(first, ms.ops.stop_gradient(x), x), size)
    assert re.match(rf"in call \d, gradient 0 {words}", problem)


@pytest.mark.parametrize("compiled", [False, True], ids=MODES)
def test_control_an_operator_that_a_cast_spoils_fails(compiled):
    def overflows_in_half(x):
        return x * 1000 * 1000 / 1000 / 1000

    answer = trial.Answer("MindSpore's", overflows_in_half, lambda x: x, [(4,)])
    assert trial.problem_with(answer, compiled) is None
    assert trial.problem_with(mixed.in_a_cast_model(answer), compiled).startswith("in call 1, the output is (4,) [")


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
