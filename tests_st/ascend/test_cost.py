"""Launches and bytes written, forward and backward at real widths, beside MindSpore's operators. `-s` prints them."""

from functools import partial, reduce
from typing import NamedTuple

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint, ops
from mindspore.ops.auto_generate import gen_ops_prim

import ms_ops
from ms_ops._runtime.ascend.target import this_target
from ms_ops.ops.private_primitives import split_into_copies
from tests_st.ascend.cost import bytes_written, launches_of_a_step

native_rope, TOKENS = gen_ops_prim.RotaryPositionEmbedding(), 8


def ones(*shape, dtype=ms.bfloat16):
    return ms.Tensor(np.ones(shape), dtype)


class Cost(NamedTuple):
    launches: int
    bytes: float  # in multiples of the inputs that get a gradient

    def __str__(self):
        return f"{self.launches} / {self.bytes:.2f}"


def cost(function, sources, constants, mode):
    results = function(*sources, *constants)
    upstream = tuple(map(mint.ones_like, results)) if isinstance(results, tuple) else mint.ones_like(results)
    log = launches_of_a_step(function, sources, constants, upstream, mode)
    return Cost(len(log), sum(map(bytes_written, log)) / sum(each.nbytes for each in sources))


def assert_no_dearer(name, ours, native):
    print(f"\n{name}: ours {ours}, native {native}")
    assert ours.launches <= native.launches and ours.bytes <= native.bytes


def on_a_reshaped_q(rope):
    def rotated(q, cos, sin):
        return rope(q.reshape(2, TOKENS, 32, 128), cos, sin, 0)

    return rotated


def apply_rotary(**settings):
    layout, mode = settings.get("layout", "BSND"), settings.get("mode", "half")
    start, casts = settings.get("rotary_start", 0), settings.get("cast_tables", False)

    def rotated(q, k, cos, sin):
        return ms_ops.apply_rotary(q, k, cos, sin, layout=layout, mode=mode, rotary_start=start, cast_tables=casts)

    return rotated


def natively(q, k, cos, sin):
    cos, sin = cos.astype(q.dtype).reshape(1, TOKENS, 1, 128), sin.astype(q.dtype).reshape(1, TOKENS, 1, 128)
    return native_rope(q, cos, sin, 0), native_rope(k, cos, sin, 0)


def latent_natively(q, k, cos, sin):
    """In a graph with copies, as ours: views there would rule out auto-parallel."""
    split = split_into_copies if ms_ops.library.is_compiling() else mint.split
    cos, sin = cos.reshape(TOKENS, 1, 1, 64), sin.reshape(TOKENS, 1, 1, 64)
    plain, rotated = split(q, (128, 64), -1)
    return mint.cat((plain, native_rope(rotated, cos, sin, 1)), -1), native_rope(k, cos, sin, 1)


def llama(table_dtype):
    return [ones(2, TOKENS, 32, 128), ones(2, TOKENS, 8, 128)], [ones(TOKENS, 128, dtype=table_dtype)] * 2


def latent(table_dtype):
    return [ones(TOKENS, 2, 128, 192), ones(TOKENS, 2, 1, 64)], [ones(TOKENS, 64, dtype=table_dtype)] * 2


LATENT = {"layout": "SBND", "mode": "interleave", "rotary_start": -64}
# Ours, MindSpore's, and the tensors with and without a gradient.
PAIRS = {
    "RoPE on a reshaped q": (
        on_a_reshaped_q(ms_ops.rotary_position_embedding),
        on_a_reshaped_q(native_rope),
        lambda: ([ones(2, TOKENS, 4096)], [ones(1, TOKENS, 1, 128)] * 2),
    ),
    "apply_rotary": (apply_rotary(), natively, partial(llama, ms.bfloat16)),
    "apply_rotary with cast_tables": (apply_rotary(cast_tables=True), natively, partial(llama, ms.float32)),
    "apply_rotary of latent attention": (apply_rotary(**LATENT), latent_natively, partial(latent, ms.bfloat16)),
}


@pytest.mark.parametrize("mode", ["pynative", "jit"])
@pytest.mark.parametrize("name", PAIRS)
def test_no_dearer_than_the_native_operator(name, mode):
    ours, native, tensors = PAIRS[name]
    assert_no_dearer(f"{name}, {mode}", cost(ours, *tensors(), mode), cost(native, *tensors(), mode))


def test_control_rotary_tables_that_stay_in_float32_cost_more():
    tensors = llama(ms.float32)
    with pytest.raises(AssertionError):
        assert_no_dearer("float32 tables", cost(apply_rotary(), *tensors, "jit"), cost(natively, *tensors, "jit"))


def test_interleaved_rotary_channels_are_not_widened_eagerly():
    ours = cost(apply_rotary(**LATENT), *latent(ms.float32), "pynative")
    print(f"\nlatent attention with float32 tables: ours {ours}")
    assert ours.bytes <= 4.1


@pytest.mark.parametrize("mode", ["pynative", "jit"])
@pytest.mark.parametrize(
    ("layout", "table"), [("BSND", (1, TOKENS, 1)), ("BNSD", (1, 1, TOKENS)), ("SBND", (TOKENS, 1, 1))]
)
def test_interleaved_rope_with_a_thousand_rows_for_each_position(layout, table, mode):
    def rotated(x, cos, sin):
        return ms_ops.rotary_position_embedding(x, cos, sin, "interleave")

    x = ones(*({"B": 8, "S": TOKENS, "N": 128, "D": 64}[axis] for axis in layout))
    ours = cost(rotated, [x], [ones(*table, 64)] * 2, mode)
    print(f"\ninterleaved {layout}, {mode}: ours {ours}")
    assert ours.launches <= 6 and ours.bytes <= 2.1


def test_add_n_offers_the_plain_call():
    def total(add, mode="pynative"):
        def of_four(a, b, c, d):
            return add((a, b, c, d))

        return cost(of_four, [ones(TOKENS, 4096)], [ones(TOKENS, 4096)] * 3, mode)

    def plain(terms):
        return ms_ops.add_n(terms, round_once=False)

    def one_by_one(terms):
        return reduce(mint.add, terms)

    # Eagerly, MindSpore's AddN keeps memory for each shape, and 950 has no aclnnAddN to call in its place.
    eagerly = one_by_one if this_target().chip == "950" else ops.addn
    assert_no_dearer("add_n with round_once=False", total(plain), total(eagerly))
    assert_no_dearer("the same under jit", total(plain, "jit"), total(ops.addn, "jit"))
    exact = total(ms_ops.add_n)
    print(f"add_n: ours {exact}")
    assert exact.launches <= 8 and exact.bytes <= 15
