"""The eager call that follows a failed one is right."""

import mindspore as ms
import numpy as np
import pytest

import ms_ops

pytestmark = pytest.mark.cpu_only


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
    for count in range(200, 203):
        check(gradient, count)
    fail(gradient, 903)
    check(gradient, 902)


def test_control_a_call_on_good_ids_does_not_fail():
    with pytest.raises(pytest.fail.Exception):
        fail(lambda tokens, experts: round_trip(tokens, experts + 1), 901)
