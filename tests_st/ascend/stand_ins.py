"""Functions that no CANN has, for test_prototypes.py. Pass this file to the simulator with --stand-ins."""

import numpy as np

from ms_ops.sim import stand_in

X, Y = "const aclTensor *x", "aclTensor *y"
MIXED = [("double", "float", "int8_t", "int64_t", "float", "bool", "uint32_t")[at % 7] for at in range(126)]
PROTOTYPES = {
    "kinds": f"""aclnnKinds({X}, const aclScalar *scalar, const aclScalarList *scalars, const aclIntArray *ints,
        const aclFloatArray *floats, const aclBoolArray *bools, double wide, float narrow, int32_t count,
        uint64_t seed, aclDataType dtype, const char *text, {Y})""",
    "many": f"aclnnMany({X}, {', '.join(f'{c_type} p{at}' for at, c_type in enumerate(MIXED))}, {Y})",
    "sizes": f"aclnnSizes({X}, int8_t width, const aclIntArray *sizes, double rows, {Y})",
    "shuffled": f"aclnnShuffled({Y}, const aclTensor *b, const aclTensor *bias, const aclTensor *a)",
    "lists": """aclnnLists(const aclTensorList *xs, const aclTensorList *biases, const aclTensor *gain,
        aclTensorList *ys, aclTensor *total, aclTensorList *squares)""",
    "gaps": f"""aclnnGaps({X}, const aclTensor *unused, const aclScalar *factor, aclTensor *spare, {Y},
        aclTensor *unwanted, aclTensor *negated, aclTensor *last)""",
    "accumulate": "aclnnAccumulate(const aclTensor *step, aclTensor *total, double rate)",
    "accumulate_each": "aclnnAccumulateEach(aclTensorList *totals, const aclTensorList *steps)",
    "momentum": "aclnnMomentumStep(aclTensor *weight, aclTensor *speed, const aclTensor *step, aclTensor *before)",
    "double": f"aclnnDouble({X}, {Y})",
}


@stand_in(PROTOTYPES["kinds"])
def kinds(x, scalar, scalars, *others):
    """The log shows the values, but neither the kinds of scalars nor a string's characters."""
    codes = [[type(None), bool, int, float].index(type(each)) for each in (scalar, *scalars)]
    codes += map(ord, others[-2])
    others[-1][...] = codes + [0] * (x.size - len(codes))


@stand_in(PROTOTYPES["many"])
def many(x, *numbers):
    numbers[-1][...] = x + numbers[:-1]


@stand_in(PROTOTYPES["sizes"])
def sizes(x, width, sizes, rows, y):
    y[...] = np.resize([width, *sizes, rows], y.shape)


@stand_in(PROTOTYPES["shuffled"])
def shuffled(y, b, bias, a):
    y[...] = a[:, None] - b + (0 if bias is None else bias)


@stand_in(PROTOTYPES["lists"])
def lists(xs, biases, gain, ys, total, squares):
    total[...] = sum(xs)
    for x, bias, y, square in zip(xs, biases or [0] * len(xs), ys, squares, strict=True):
        y[...], square[...] = x * gain + bias, x * x


@stand_in(PROTOTYPES["gaps"])
def gaps(x, unused, factor, spare, y, unwanted, negated, last):
    assert unused is None and unwanted is None and last is None
    spare[...], y[...], negated[...] = 7, x * factor, -x


@stand_in(PROTOTYPES["accumulate"])
def accumulate(step, total, rate):
    total += rate * step


@stand_in(PROTOTYPES["accumulate_each"])
def accumulate_each(totals, steps):
    for total, step in zip(totals, steps, strict=True):
        total += step


@stand_in(PROTOTYPES["momentum"])
def momentum(weight, speed, step, before):
    before[...] = weight
    speed += step
    weight -= speed


@stand_in(PROTOTYPES["double"])
def double(x, y):
    y[...] = 2 * x
