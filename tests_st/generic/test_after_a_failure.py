"""The eager call that follows a failed one is right, however many shapes the operator has seen."""

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from ms_ops._runtime import cpu, private_api

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def past_the_shapes_that_get_a_graph():
    for tokens in range(100, 101 + cpu._SHAPES_WITH_OWN_GRAPH):
        check(round_trip, tokens)


def round_trip(tokens, experts):
    return ms_ops.moe_token_unpermute(*ms_ops.moe_token_permute(tokens, experts))


class DynamicCell(ms.nn.Cell):
    def __init__(self):
        super().__init__()
        self.set_inputs(ms.Tensor(shape=[None, 3], dtype=ms.float32), ms.Tensor(shape=[None], dtype=ms.int32))

    def construct(self, tokens, experts):
        return round_trip(tokens, experts)


def inputs(count, first_expert=0):
    tokens = np.arange(3 * count, dtype=np.float32).reshape(count, 3)
    return ms.Tensor(tokens), ms.Tensor(np.arange(count, dtype=np.int32)[::-1] + first_expert)


def check(function, count):
    tokens, experts = inputs(count)
    np.testing.assert_array_equal(function(tokens, experts).asnumpy(), tokens.asnumpy(), strict=True)


def fail(function, count):
    with pytest.raises(Exception, match="-1"):  # MindSpore chooses the type of a kernel's error
        function(*inputs(count, first_expert=-1)).asnumpy()


@pytest.mark.parametrize("function", [round_trip, DynamicCell()], ids=["function", "dynamic Cell"])
@pytest.mark.parametrize(("failed", "following"), [(101, 100), (901, 900), (100, 900), (900, 100), (900, 900)])
def test_the_next_call_is_right(function, failed, following):
    fail(function, failed)
    check(function, following)


def test_gradients_of_new_shapes():
    gradient = ms.grad(lambda tokens, experts: (round_trip(tokens, experts) ** 2).sum() / 2)
    for count in range(200, 202 + cpu._SHAPES_WITH_OWN_GRAPH):
        check(gradient, count)
    fail(gradient, 903)
    check(gradient, 902)


def test_control_without_the_wait_the_failed_shape_comes_back(monkeypatch):
    monkeypatch.setattr(private_api._pynative_executor, "sync", lambda: None)
    fail(lambda *tensors: ms_ops.moe_token_permute(*tensors)[0], 901)
    assert ms_ops.moe_token_permute(*inputs(900))[0].shape == (901, 3)
