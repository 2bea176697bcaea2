"""`apply_rotary` as a table."""

from dataclasses import replace

import numpy as np

from ms_ops.testing.cases import Random, Sample
from tests_st.cases import BY_NAME

ROPE = BY_NAME["rotary_position_embedding"]


def reference(q, k, cos, sin, layout="BSND", mode="half", position_ids=None):
    def rotated(x):
        x = np.einsum(f"{layout}->BSND", x) if layout != "TND" else x[None]
        ids = np.arange(x.shape[1]) if position_ids is None else position_ids
        ids = np.broadcast_to(ids, x.shape[:2])
        tables = [np.broadcast_to(table, (len(x), *table.shape[-2:])) for table in (cos, sin)]
        rows = [table[np.arange(len(x))[:, None], ids][:, :, None] for table in tables]
        width = cos.shape[-1]
        y = np.concatenate([ROPE.reference(x[..., :width], *rows, mode), x[..., width:]], -1)
        return np.einsum(f"BSND->{layout}", y) if layout != "TND" else y[0]

    return rotated(q), rotated(k)


APPLY = replace(
    ROPE,
    name="apply_rotary",
    reference=reference,
    output_dtypes=("q", "k"),
    differentiable=("q", "k", "cos", "sin"),
    cell="ApplyRotary",
)


def sample(layout, table, ids=None, mode="half", table_dtype=None, sequence=3):
    q, k = (Random(*({"B": 2, "S": sequence, "T": sequence, "N": n, "D": 8}[a] for a in layout)) for n in (2, 1))
    cos, sin = (Random(*table, dtype=table_dtype) for _ in range(2))
    extra = {} if ids is None else {"position_ids": np.array(ids, np.int32)}
    return Sample(q=q, k=k, cos=cos, sin=sin, **extra, layout=layout, mode=mode)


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
