"""A user's stand-ins, for --stand-ins."""

import os
import signal
import sys
import time

import numpy as np

from ms_ops.sim import stand_in
from ms_ops.sim._arguments import shrink
from ms_ops.sim._stand_in import older_stand_in

FLOATS = ", ".join(f"{'float' if n % 2 else 'double'} f{n}" for n in range(10))


@stand_in(
    "aclnnStatus aclnnShowGetWorkspaceSize(const aclTensor *x, const aclTensor *absent, const aclTensorList *list,"
    " const aclIntArray *ints, const aclFloatArray *reals, const aclBoolArray *flags, const aclScalar *whole,"
    f" const aclScalar *real, char *text, {FLOATS}, int8_t small, bool flag, aclDataType dtype, uint64_t large,"
    " uint64_t *workspaceSize, aclOpExecutor **executor);"
)
def show(x, absent, members, *rest):
    print(repr([x.tolist(), absent, [member.dtype.name for member in members], *rest]))


@stand_in("aclnnScale(const aclTensor *x, int64_t factor, aclTensor *y)")
@stand_in("aclnnScaleToo(const aclTensor *x, int64_t factor, const aclTensor *y)")
def scale(x, factor, y):
    y[...] = x * factor


@stand_in("aclnnWhoAmI(aclTensor *out)")
def who_am_i(out):
    out[...] = os.getpid(), "mindspore" in sys.modules


@stand_in("aclnnMisbehave(char *how, aclTensor *out)")
def misbehave(how, out):
    if how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "kill the rank":
        out[...] = 0
        print(os.getpid(), flush=True)
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(100)
    return out + 1 if how == "return" else 1 / 0


# These take the place of ours, and are wrong on purpose so that a test can tell.
@stand_in("aclnnMuls(const aclTensor *x, const aclScalar *factor, aclTensor *y)")
def muls(x, factor, y):
    y[...] = x * factor + 100


@stand_in("aclnnNonzero(const aclTensor *self, aclTensor *out)")
def nonzero(x, out):
    found = np.argwhere(x)
    shrink(out, found.shape)[...] = found + 100


@older_stand_in("ReduceMean")
def reduce_mean(inputs, outputs, attributes):
    assert attributes["keep_dims"] is True
    outputs[0][...] = inputs[0].mean(tuple(inputs[1].ravel()), keepdims=True) + 100
