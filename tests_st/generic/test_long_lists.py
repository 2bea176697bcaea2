"""A gradient clip hands `add_n` one tensor per Parameter, and a graph allows only 1000 nested calls."""

import mindspore as ms
import pytest
from mindspore import ops

import ms_ops

COUNT = 1010


def ours(*tensors):
    return ms_ops.add_n(tensors)


def native(*tensors):
    return ops.addn(tensors)


@pytest.mark.parametrize("add", [native, ours])
def test_a_graph_adds_more_tensors_than_it_can_nest_calls(add):
    assert ms.jit(add)(*(ms.Tensor([1.0, at]) for at in range(COUNT))).asnumpy().tolist() == [COUNT, sum(range(COUNT))]
