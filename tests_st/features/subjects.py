"""What each feature is tried on: a call of every function, Cell and building block, and a native control."""

from dataclasses import replace

import numpy as np

import ms_ops
from ms_ops.ops.moe.cases import Routing
from ms_ops.ops.nsa.cases import Packing
from ms_ops.testing.cases import Random, Sample, map_tensors, tensors_in
from tests_st.cases import BY_NAME, OPERATORS
from tests_st.harness.arrays import cast, dtype_of, is_float, widen
from tests_st.harness.jobs import Call
from tests_st.models import dispatching, rotary

NATIVE = replace(
    BY_NAME["tensor_move"],
    name="mul",
    module="ops",
    reference=lambda input, other: input * other,
    output_dtypes=("input",),
    differentiable=("input", "other"),
)
# The typical sample of unpermute drops rows and that of NSA is too small, so neither reaches its aclnn function.
_MORE_SAMPLES = [
    (BY_NAME["moe_token_unpermute"], Routing(3, 2, 4).unpermute()),
    (BY_NAME["nsa_compress"], Packing((16,), padding=1).forward()),
    (rotary.APPLY, rotary.sample("BSND", (3, 8))),
    (rotary.APPLY, rotary.SEVERAL_AXES),
]
# These run as functions only.
_OF_MODELS = [
    (rotary.APPLY, rotary.LATENT),
    (BY_NAME["l2_normalize"], BY_NAME["l2_normalize"].typical.but(epsilon_mode="add")),
    (
        replace(BY_NAME["moe_token_permute_with_ep"], differentiable=("probs",)),
        Routing(3, 2, 4, (1, 5)).permute_with_ep().but(tokens=Random(3, 4, dtype="int8")),
    ),
    (
        replace(
            BY_NAME["tensor_move"],
            name="packed_positions",
            reference=lambda cu_seqlens, starts, total: np.array([5, 6, 1, 2, 0]),
            output_dtypes=("int32",),
        ),
        Sample(cu_seqlens=np.array([0, 2, 4], np.int32), starts=np.array([5, 1], np.int32), total=5),
    ),
]


def _filled(sample, dtype):
    """With values that every float dtype holds exactly, so that a cast does not change the right answer."""

    def coarse(array):
        return cast(np.round(widen(array) * 16) / 16, dtype_of(array)) if is_float(dtype_of(array)) else array

    return {name: map_tensors(coarse, value) for name, value in sample.filled(dtype).items()}


def _cell(operator, sample):
    settings = {name: value for name, value in sample.arguments.items() if not tensors_in(value)}
    return getattr(ms_ops.nn, operator.cell)(**settings)


def control(dtype):
    return Call(NATIVE, _filled(Sample(input=Random(2, 3), other=Random(2, 3)), dtype))


def subjects(dtype, with_cells=False):
    """Fresh calls, because a feature may change their Cells. A Cell runs the code of its function."""
    samples = [(operator, operator.typical) for operator in OPERATORS] + _MORE_SAMPLES
    calls = [Call(operator, _filled(sample, dtype)) for operator, sample in samples + _OF_MODELS]
    alone = Sample(q=Random(2, 1, 4), cos=Random(3, 2), sin=Random(3, 2), layout="TND", rotary_start=1)
    calls.append(Call(rotary.ALONE, _filled(alone, dtype), rotary.QueriesAlone(layout="TND", rotary_start=1)))
    if with_cells:
        calls += [Call(each, _filled(sample, dtype), _cell(each, sample)) for each, sample in samples if each.cell]
    for routing, settings in (("top-2", "dropless"), ("map", "capacity")):
        call = dispatching.both_ways(dispatching.ROUTINGS[routing], dispatching.SETTINGS[settings], dtype)
        calls.append(Call(call.operator, _filled(Sample(**call.arguments), dtype), call.cell))
    return calls
