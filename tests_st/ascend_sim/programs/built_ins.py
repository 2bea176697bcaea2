"""MindSpore's own operators on one card, in both modes, against NumPy."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, mint, ops

from .. import calls

ms.set_device("Ascend")
PICKS, SPOTS = np.array([2, 0, 2], np.int32), np.array([[1, 0, 3, 2]] * 3)
PICKS_ON_CARD, SPOTS_ON_CARD = Tensor(PICKS), Tensor(SPOTS)


def on_card(x, y):
    return (
        *(x + y, 2 - x, x * y, x / y, -x, ops.addn((x, y, x)), mint.remainder(x, 2), mint.rsqrt(x), mint.square(x)),
        *(mint.transpose(x, 0, 1).reshape(-1), x[1:, None, ::2], mint.broadcast_to(x, (2, 3, 4)), ops.tile(x, (2, 1))),
        *(mint.sum(x, 1), mint.cumsum(x, 1), mint.cat((x, y), 1), mint.stack((x, y), 1), x + mint.arange(4)),
        *(mint.scatter(x, 1, SPOTS_ON_CARD, y), mint.index_select(x, 0, PICKS_ON_CARD), mint.sort(x, dim=1)[0]),
        *(mint.where(x > y, x, y), mint.clamp(x, 2, 4), mint.maximum(x, y), mint.div(x, y, rounding_mode="floor")),
    )


def in_numpy(x, y):
    return (
        *(x + y, 2 - x, x * y, x / y, -x, x + y + x, x % 2, x**-0.5, x * x),
        *(x.T.reshape(-1), x[1:, None, ::2], np.broadcast_to(x, (2, 3, 4)), np.tile(x, (2, 1))),
        *(x.sum(1), x.cumsum(1), np.concatenate((x, y), 1), np.stack((x, y), 1), x + np.arange(4)),
        *(y[:, SPOTS[0]], x[PICKS], np.sort(x, 1)),
        *(np.where(x > y, x, y), np.clip(x, 2, 4), np.maximum(x, y), x // y),
    )


def loss(x, y):
    total = 0
    for output in on_card(x, y):
        total = total + mint.sum(output * output)
    return total


def numeric_gradient(x, y):
    def numpy_loss(x):
        return sum((output**2).sum() for output in in_numpy(x, y.astype(np.float64)))

    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    return np.reshape([(numpy_loss(x + step) - numpy_loss(x - step)) / 2e-6 for step in steps], x.shape)


def check_values_and_gradients():
    random = np.random.default_rng(0)
    for forward, backward in ((on_card, ms.grad(loss)), (ms.jit(on_card), ms.jit(ms.grad(loss)))):
        for _ in range(2):  # The second round runs on cached executors.
            x, y = random.uniform(1, 6, (2, 3, 4)).astype(np.float32)
            for got, want in zip(forward(Tensor(x), Tensor(y)), in_numpy(x, y), strict=True):
                np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-5)
            np.testing.assert_allclose(backward(Tensor(x), Tensor(y)).asnumpy(), numeric_gradient(x, y), rtol=1e-3)


def check_exactness():
    large = np.array([2**62 + 1, -(2**62) - 3])
    assert (Tensor(large) + 2).asnumpy().tolist() == (large + 2).tolist()
    assert mint.div(Tensor(large), 7, rounding_mode="floor").asnumpy().tolist() == (large // 7).tolist()
    bits = np.array([[0x7C01, 0x8000], [0xFE55, 1]], np.uint16)
    moved = mint.transpose(Tensor(bits.view(np.float16)), 0, 1).contiguous()
    assert moved.asnumpy().view(np.uint16).tolist() == bits.T.tolist()
    assert mint.sum(mint.zeros((0, 3)), 0).asnumpy().tolist() == [0, 0, 0]


def check_recording_and_injection():
    x = Tensor(np.ones((1, 2, 1, 4), np.float32))
    with calls.recording() as made:
        for _ in range(2):
            ops.rotary_position_embedding(x, x, x, 1)
    assert [(call.function, call.cached) for call in made] == [
        ("aclnnRotaryPositionEmbedding", cached) for cached in (False, True)
    ]
    assert made[1].indices == [0, 1, 2, 3]
    assert made[1].arguments["mode"] == 1
    assert made[1].arguments["cos"] == {"dtype": "float32", "shape": [1, 2, 1, 4], "strides": [8, 4, 4, 1]}
    calls.fail_next("aclnnRotaryPositionEmbedding", 561002)
    with pytest.raises(RuntimeError, match="injected"):
        ops.rotary_position_embedding(x, x, x, 1).asnumpy()


if __name__ == "__main__":
    check_values_and_gradients()
    check_exactness()
    check_recording_and_injection()
