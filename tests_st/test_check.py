"""`python -m ms_ops check` on CPU, and the ways in which it fails."""

import runpy
from dataclasses import replace

import mindspore as ms
import pytest

from ms_ops import check
from ms_ops.check import answers, headers, trial
from tests_st.cases import OPERATORS
from tests_st.harness.launching import assert_succeeded, python

HEADER = """/* aclnnAddNGetWorkspaceSize(old) */
ACLNN_API aclnnStatus aclnnAddNGetWorkspaceSize(const aclTensorList *tensors,  // the inputs
    %s aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);"""


def test_it_passes_and_covers_every_operator():
    run = python("-m", "ms_ops", "check", "--device", "cpu")
    assert_succeeded(run)
    for word in ("MindSpore:", "instruction set:", "CPU threads:", "All checks passed"):
        assert word in run.stdout
    assert all(operator.name.removesuffix("_grad") in run.stdout for operator in OPERATORS)


def test_a_missing_device_is_reported():
    run = python("-m", "ms_ops", "check", "--device", "Ascend", environment={"PYTHONPATH": "."})
    assert run.returncode == 1
    assert "FAILED to start on Ascend" in run.stdout


def test_control_a_wrong_answer_fails(monkeypatch, capsys):
    right = answers.ANSWERS[0]
    monkeypatch.setattr(answers, "ANSWERS", [replace(right, formula=lambda *inputs: 1.01 * right.formula(*inputs))])
    assert not check.run(None)
    assert "in call 1, the output is" in capsys.readouterr().out


def test_control_a_stale_buffer_shows_in_the_second_call():
    first = []

    def stale(x):
        first.append(x.asnumpy().copy())
        return x + ms.Tensor(first[0] - x.asnumpy())

    assert "in call 2" in trial.problem_with(trial.Answer("stale", stale, lambda x: x, [(4,)]), False)


@pytest.mark.parametrize(("extra", "agrees"), [("", True), ("int64_t axis,", False)])
def test_headers_are_compared(extra, agrees, tmp_path, monkeypatch):
    (tmp_path / "include/aclnnop").mkdir(parents=True)
    (tmp_path / "include/aclnnop/aclnn_add_n.h").write_text(HEADER % extra)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    verdicts = {function: (passed, words) for function, passed, words in headers.compare()}
    assert verdicts["aclnnAddN"][0] == agrees
    assert verdicts["aclnnMoeTokenPermute"][1].startswith("not compared")


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_another_mindspore_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(ms, "__version__", "2.11.0")
    with pytest.raises(ImportError, match=r"internals of MindSpore 2\.10.*found 2\.11\.0"):
        runpy.run_module("ms_ops.backends.private_api")
