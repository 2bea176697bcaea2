"""`apply_rotary` as a table."""

from dataclasses import replace

import numpy as np
from mindspore import nn

import ms_ops
from ms_ops.ops.rope.formulas import MODES
from ms_ops.testing.cases import Random, Sample
from tests_st.cases import BY_NAME

ROPE = BY_NAME["rotary_position_embedding"]


def pair_of_each_channel(mode, rotated):
    """By the place in a table's row."""
    pairs = np.arange(rotated // 2)
    if mode == "interleave":
        return pairs.repeat(2)
    return np.concatenate([np.tile(each, 2) for each in np.split(pairs, 2 if mode == "quarter" else 1)])


def reference(
    q,
    k,
    cos,
    sin,
    layout="BSND",
    mode="half",
    position_ids=None,
    rotary_dim=None,
    rotary_start=0,
    sections=None,
    cast_tables=False,
):
    """The rounding of `cast_tables` is left out."""
    width = rotary_dim or cos.shape[-1]
    pairs = pair_of_each_channel(mode, width)
    columns = np.arange(width) if cos.shape[-1] == width else pairs
    section_of_channel = np.repeat(np.arange(len(sections)), sections)[pairs] if sections else np.zeros(width, int)

    def rotated(x):
        x = np.einsum(f"{layout}->BSND", x) if layout != "TND" else x[None]
        ids = np.arange(x.shape[1]) if position_ids is None else position_ids
        by_section = np.stack([np.broadcast_to(each, x.shape[:2]) for each in (ids if sections else [ids])], -1)
        tables = [np.broadcast_to(table, (len(x), *table.shape[-2:])) for table in (cos, sin)]
        places = np.arange(len(x))[:, None, None], by_section[..., section_of_channel], columns
        before, part, after = np.split(x, rotary_start % x.shape[-1] + np.array([0, width]), -1)
        y = np.concatenate(
            [before, ROPE.reference(part, *(table[places][:, :, None] for table in tables), mode), after], -1
        )
        return np.einsum(f"BSND->{layout}", y) if layout != "TND" else y[0]

    return rotated(q), None if k is None else rotated(k)


APPLY = replace(
    ROPE,
    name="apply_rotary",
    reference=reference,
    output_dtypes=("q", "k"),
    differentiable=("q", "k", "cos", "sin"),
    cell="ApplyRotary",
    aclnn=None,
)


class QueriesAlone(nn.Cell):
    def __init__(self, **settings):
        super().__init__()
        self.rotary = ms_ops.nn.ApplyRotary(**settings)

    def construct(self, q, cos, sin):
        return self.rotary(q, None, cos, sin)[0]


ALONE = replace(
    APPLY, reference=lambda q, cos, sin, **settings: reference(q, None, cos, sin, **settings)[0], output_dtypes=("q",)
)


def laid_out(layout, batch=2, sequence=3, heads=2, head=8):
    return Random(*({"B": batch, "S": sequence, "T": sequence, "N": heads, "D": head}[axis] for axis in layout))


def sample(layout, table, ids=None, mode="half", table_dtype=None, sequence=3, **settings):
    q, k = (laid_out(layout, sequence=sequence, heads=heads) for heads in (2, 1))
    cos, sin = (Random(*table, dtype=table_dtype) for _ in range(2))
    extra = {} if ids is None else {"position_ids": np.array(ids, np.int32)}
    return Sample(q=q, k=k, cos=cos, sin=sin, **extra, layout=layout, mode=mode, **settings)


SAMPLES = [
    sample("BSND", (3, 8)),
    sample("BNSD", (5, 4), mode="interleave", table_dtype="float32"),
    sample("SBND", (2, 3, 8), mode="quarter"),
    sample("TND", (4, 6), [3, 0, 3], "interleave-half"),
    sample("SBND", (4, 8), [[0, 1, 2], [3, 3, 0]], table_dtype="float32"),
    sample("BNSD", (2, 4, 4), [2, 0, 1]),
    sample("BSND", (2, 4, 8), [[0, 1, 2], [3, 3, 0]]),
    sample("TND", (1, 5, 8)),
]
THREE_AXES = [[0, 1, 2], [3, 3, 0], [1, 0, 0]]
SEVERAL_AXES = sample("BNSD", (4, 3), THREE_AXES, "interleave", rotary_dim=6, sections=(1, 1, 1))
LATENT = sample("BSND", (4, 2), mode="interleave-half", rotary_dim=4, rotary_start=-4, cast_tables=True).but(
    k=laid_out("BSND", sequence=4, heads=1, head=4)
)
OF_MODELS = [
    SEVERAL_AXES,
    LATENT,
    sample("TND", (3, 4), mode="interleave", table_dtype="float32", rotary_start=1).but(k=None),
    sample("SBND", (2, 4, 4), [THREE_AXES[:2], THREE_AXES[1:]], "quarter", rotary_dim=8, sections=(1, 3)),
    sample("TND", (4, 8), THREE_AXES, sections=(2, 0, 2)),
    sample("BNSD", (2, 5, 4), rotary_dim=4, rotary_start=-6).but(k=laid_out("BNSD", sequence=2, head=6)),
]


def drawn(rng, most_tokens=9):
    """Any combination of the arguments."""

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    layout, mode = one_of("BSND", "BNSD", "SBND", "TND"), one_of(*MODES)
    batch, length = 1 if layout == "TND" else one_of(1, 2, 3), int(rng.integers(1, most_tokens))
    rotated, before, after = (
        int(rng.integers(1, 20)) * (4 if mode == "quarter" else 2),
        one_of(0, 0, 3),
        one_of(0, 0, 18),
    )
    arguments = {"layout": layout, "mode": mode, "rotary_start": one_of(before, -rotated - after)}
    has_ids, width = one_of(True, False), one_of(rotated, rotated // 2)
    k_length = length if has_ids else one_of(length, length, 1, length + 2)
    table = (*one_of((), (1,), (batch,)), max(length, k_length) + one_of(0, 0, 3), width)
    q = laid_out(layout, batch, length, one_of(1, 2, 9), before + rotated + after)
    k = laid_out(layout, batch, k_length, one_of(1, 2), before + rotated + after + one_of(0, 2))
    cos, sin = [Random(*table, dtype=one_of(None, "float32"))] * 2
    tensors = {"q": q, "k": one_of(k, k, None), "cos": cos, "sin": sin}
    if width != rotated or one_of(True, False):
        arguments["rotary_dim"] = rotated
    if has_ids:
        axes = one_of((), (), (3,))
        tensors["position_ids"] = rng.integers(0, table[-2], (*axes, *one_of((), (1,), (batch,)), length))
        arguments["sections"] = tuple(rng.multinomial(rotated // 2, [1 / 3] * 3).tolist()) if axes else None
    return Sample(**tensors, **arguments)
