"""Random functions, by their range, their moments and their seeds."""

import mindspore as ms
import numpy as np
from mindspore import mint, nn, ops

from .comparing import check, to_numpy

COUNT = 20_000


def drawn(draw):
    """A sample that the same seed repeats, and that neither the next draw nor another seed does."""
    samples = []
    for seed in (1, 1, None, 2):
        if seed:
            ms.manual_seed(seed)
        samples.append(to_numpy(draw()).astype(float))
    assert [np.array_equal(samples[0], each) for each in samples[1:]] == [True, False, False]
    return samples[0]


def continued(draw):
    """For the older interface, whose seeds repeat only in a new process."""
    first, second = to_numpy(draw()), to_numpy(draw())
    assert not np.array_equal(first, second)
    return first


def distribution(name, draw, mean, variance, allowed=np.isfinite, sampler=drawn):
    def run():
        sample = sampler(draw)
        assert sample.size == COUNT and allowed(sample).all()
        assert abs(sample.mean() - mean) < 5 * (variance / COUNT) ** 0.5, sample.mean()
        assert abs(sample.var() / variance - 1) < 0.06, sample.var()

    check(run, name)


def full(value):
    return mint.full((COUNT,), value, dtype=ms.float32)


def among(*values):
    return lambda sample: np.isin(sample, values)


distribution("uniform_", lambda: full(0).uniform_(-1, 5), 2, 3, lambda x: (x >= -1) & (x < 5))
distribution("rand", lambda: mint.rand(COUNT, dtype=ms.float16), 0.5, 1 / 12, lambda x: (x >= 0) & (x < 1))
distribution("rand", lambda: mint.rand(COUNT, dtype=ms.bfloat16), 0.5, 1 / 12, lambda x: (x >= 0) & (x < 1))
distribution("randint", lambda: mint.randint(-1, 3, (COUNT,)), 0.5, 1.25, among(-1, 0, 1, 2))
distribution("randn", lambda: mint.randn(COUNT), 0, 1)
distribution("normal_", lambda: full(0).normal_(3, 2), 3, 4)
distribution("normal", lambda: mint.normal(3.0, 2.0, (COUNT,)), 3, 4)
distribution("normal", lambda: mint.normal(full(3), 2.0), 3, 4)
distribution("normal", lambda: mint.normal(3.0, full(2)), 3, 4)
distribution("normal", lambda: mint.normal(full(3), full(2)), 3, 4)
distribution("bernoulli", lambda: mint.bernoulli(full(0.3)), 0.3, 0.21, among(0, 1))
distribution("bernoulli_", lambda: full(0).bernoulli_(0.3), 0.3, 0.21, among(0, 1))
distribution("multinomial", lambda: mint.multinomial(ms.Tensor([1.0, 0, 3]), COUNT, True), 1.5, 0.75, among(0, 2))
distribution("dropout", lambda: mint.nn.functional.dropout(full(3), 0.25), 3, 3, among(0, 4))
distribution(
    "UniformReal", lambda: ops.UniformReal(1, 2)((COUNT,)), 0.5, 1 / 12, lambda x: (x >= 0) & (x < 1), continued
)
distribution("StandardNormal", lambda: ops.StandardNormal(1, 3)((COUNT,)), 0, 1, sampler=continued)
distribution("nn.Dropout", lambda: nn.Dropout(p=0.25).set_train()(full(3)), 3, 3, among(0, 4), continued)


@check
def print_a_seeded_draw():
    print("drawn:", to_numpy(ops.StandardNormal(5, 6)((4,))), flush=True)


@check
def randperm():
    assert sorted(drawn(lambda: mint.randperm(50))) == list(range(50))


@check
def multinomial_without_replacement():
    weights = ms.Tensor(np.tile(np.arange(20, dtype=np.float32), (3, 1)))
    assert (np.sort(drawn(lambda: mint.multinomial(weights, 19))) == np.arange(1, 20)).all()


@check
def dropout_drops_the_same_gradients():
    def total(x):
        y = mint.nn.functional.dropout(x, 0.5)
        return y.sum(), y

    gradient, (y,) = ms.grad(total, has_aux=True)(mint.ones((7, 11)))
    assert set(to_numpy(y).ravel()) == {0, 2}
    np.testing.assert_array_equal(to_numpy(gradient), to_numpy(y))
