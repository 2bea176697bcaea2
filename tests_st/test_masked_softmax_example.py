"""The package in examples/masked_softmax, which wraps a CANN operator as an outsider would."""

import re

import numpy as np
import pytest

from tests_st.ascend_sim import calls
from tests_st.harness.launching import ROOT, assert_succeeded, simulate

EXAMPLE = ROOT / "examples/masked_softmax"
STAND_INS = EXAMPLE / "stand_ins.py"
OUTPUTS = {"aclnnScaledMaskedSoftmax": "y", "aclnnScaledMaskedSoftmaxBackward": "out"}

LONG_ROWS = """
import sys
import mindspore as ms, numpy as np
sys.path.insert(0, sys.argv[1])
from scaled_masked_softmax import masked_softmax
ms.set_device("Ascend")
for length in (4096, 4097):
    x, mask = ms.Tensor(np.zeros((1, 1, 1, length), np.float32)), ms.Tensor(np.arange(length).reshape(1, 1, 1, -1) > 1)
    y, dx = ms.value_and_grad(lambda x: masked_softmax(x, mask, 2.0) * (x + 1))(x)
    for each in (y, dx):
        np.testing.assert_allclose(each.asnumpy().ravel(), [0.5, 0.5] + [0] * (length - 2), atol=1e-6)
"""


def losses(cards, log, stand_ins=STAND_INS):
    run = simulate("--cards", cards, "--log", log, "--stand-ins", stand_ins, EXAMPLE / "train.py", cwd=log.parent)
    assert_succeeded(run)
    found = sorted(re.findall(r"step (\d+): loss (\S+)", run.stdout))
    return np.array([float(loss) for _, loss in found]).reshape(-1, cards)


def launched_shapes(log, rank=0):
    launches = [each for each in calls.read(log, rank) if each.function in OUTPUTS]
    return {(each.function, tuple(each.arguments[OUTPUTS[each.function]]["shape"])) for each in launches}


@pytest.fixture(scope="module")
def on_one_card(tmp_path_factory):
    return losses(1, tmp_path_factory.mktemp("one") / "log")


def test_the_module_is_short_and_uses_public_names():
    text = (EXAMPLE / "scaled_masked_softmax.py").read_text()
    assert len(text.splitlines()) <= 40
    assert set(re.findall(r"^(?:from|import) (\S+)", text, re.MULTILINE)) == {"mindspore", "ms_ops.library"}
    assert not re.search(r"\._|import .*\b_", text)


def test_two_cards_train_on_shards_as_one_does(on_one_card, tmp_path):
    assert len(on_one_card) == 5 and on_one_card[-1] < 0.8 * on_one_card[0]
    np.testing.assert_allclose(losses(2, tmp_path / "log"), on_one_card.repeat(2, 1), rtol=1e-5)
    for rank in range(2):
        assert launched_shapes(tmp_path / "log", rank) == {(function, (2, 2, 8, 8)) for function in OUTPUTS}


def test_control_a_wrong_backward_function_changes_the_losses(on_one_card, tmp_path):
    (tmp_path / "wrong.py").write_text(STAND_INS.read_text().replace(")) * scale)", ")))"))
    wrong = losses(1, tmp_path / "log", tmp_path / "wrong.py")
    assert wrong[0] == on_one_card[0] and not np.allclose(wrong, on_one_card, rtol=1e-2)


def test_rows_past_the_limit_take_the_detour(tmp_path):
    (tmp_path / "long.py").write_text(LONG_ROWS)
    assert_succeeded(simulate("--log", tmp_path / "log", "--stand-ins", STAND_INS, tmp_path / "long.py", EXAMPLE))
    assert launched_shapes(tmp_path / "log") == {(function, (1, 1, 1, 4096)) for function in OUTPUTS}


def test_it_passes_check_operator_on_the_simulator(tmp_path):
    run = simulate("--log", tmp_path / "log", "--stand-ins", STAND_INS, EXAMPLE / "check.py", "Ascend", cwd=tmp_path)
    assert_succeeded(run)
    assert {function for function, _ in launched_shapes(tmp_path / "log")} == set(OUTPUTS)
