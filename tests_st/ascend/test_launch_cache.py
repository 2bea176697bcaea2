"""Without a repeatable executor MindSpore turns to CANN's hash cache, where a Custom kernel's hit goes wrong."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint

import ms_ops
from tests_st.ascend_sim.calls import recording

# In float32 both are above the 400,000 bytes up to which CANN copies without a kernel.
SIZES, STEPS = (100_001, 100_003), 12


def clone(x):
    return mint.clone(x)


def move(x):
    return ms_ops.tensor_move(x)


def sum_of_one(x):
    return ms_ops.add_n([x])


def launches_of_right_copies(copy):
    with recording() as launches:
        for step in range(STEPS):
            values = np.arange(SIZES[step % 2], dtype=np.float32) + step
            x = ms.Tensor(values.copy())
            np.testing.assert_array_equal(copy(x).asnumpy(), values, f"the copy in step {step}")
            np.testing.assert_array_equal(x.asnumpy(), values, f"the input in step {step}")
    return launches


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize("copy", [move, sum_of_one])
def test_a_large_copy_is_right_in_one_launch(copy, compiled):
    launches = launches_of_right_copies(ms.jit(copy) if compiled else copy)
    assert len(launches) == STEPS
    if copy is move or launches[0].function == "aclnnAddN":  # where that is missing, MindSpore's own copy runs
        # The hash is whatever was on MindSpore's stack, so an entry can go unnoticed for a whole run.
        assert not any(each.recorded or each.replayed for each in launches)


def test_control_mindspores_own_copy_is_replayed_from_the_cache():
    launches = launches_of_right_copies(ms.jit(clone))
    assert all(each.recorded or each.replayed for each in launches)
    assert [each.replayed for each in launches[len(SIZES) :]] == [True] * (STEPS - len(SIZES))
