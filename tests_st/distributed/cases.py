"""What runs on several ranks. Every case of a Cell on 2 or 4 cards also goes through `on_shards` on CPU ranks."""

from dataclasses import replace

import numpy as np

from ms_ops.ops.add_n.cases import terms
from ms_ops.ops.grouped_matmul.cases import grouped
from ms_ops.ops.moe.cases import Routing
from ms_ops.ops.nsa.cases import Packing
from ms_ops.ops.rope.cases import forward
from ms_ops.testing.cases import Random, Sample
from tests_st.distributed.case import Case
from tests_st.models.rotary import laid_out

HALF, BRAIN = {"dtype": "float16"}, {"dtype": "bfloat16"}
BNSD, TND = ((4, 4, 4, 4), (1, 1, 4, 4)), ((8, 4, 4), (8, 1, 4))
ROUTING, GROUPED = Routing(4, 2, 6), grouped([2, 0, 3], 4, 6, spare=1)
PACKED, IMAGES = Packing((16, 3), heads=2, width=32).forward(), Sample(x=Random(2, 4, 6))


def rope(mesh, x, table, mode=0, shapes=BNSD, **options):
    return Case(
        "rotary_position_embedding",
        forward(*shapes, mode=mode),
        mesh,
        f"{x}, {table}, {table} -> ({x.strip('()')})",
        **options,
    )


def apply_rotary(mesh, layouts, table, heads=(2, 1), ids=None, form="tuples", **settings):
    """In BSND, with a batch of 2 and 4 tokens."""
    q, k = (laid_out("BSND", 2, 4, count, 4) for count in heads)
    positions = {} if ids is None else {"position_ids": np.array(ids)}
    sample = Sample(q=q, k=k, cos=Random(*table), sin=Random(*table), **positions, **settings)
    outputs = ", ".join(f"({each.strip('() ')})" for each in layouts.split(",")[:2])
    return Case("apply_rotary", sample, mesh, f"{layouts} -> {outputs}", form, graph="blocks")


def add_n(mesh, split, **options):
    inferred = f"({split.strip('()')})"
    return Case("add_n", terms(2, 4, 6), mesh, f"{split}, {inferred} -> {inferred}", **options)


def permute(mesh, layouts, sample=None, **options):
    return Case("moe_token_permute", sample or ROUTING.permute(), mesh, layouts, **options)


def unpermute(mesh, layouts, sample=None, **options):
    return Case("moe_token_unpermute", sample or ROUTING.unpermute(), mesh, layouts, **options)


def expert_parallel(mesh, hidden="-", routing=ROUTING, **options):
    return [
        permute(
            mesh,
            f"- {hidden}, (- -) -> ep {hidden}, (-)",
            routing.permute(),
            kernel="aclnnMoeTokenPermuteWithEp",
            **options,
        ),
        unpermute(
            mesh,
            f"ep {hidden}, (-), (- -) -> (- {hidden})",
            routing.unpermute(),
            summed=("ep",),
            kernel="aclnnMoeTokenUnpermuteWithEp",
            **options,
        ),
    ]


def data_parallel_moe(mesh, windows=False, hidden="-", **options):
    rows, suffix = ("dp+ep", "WithEp") if windows else ("dp", "")
    sorted_twice = ROUTING.unpermute().but(sorted_indices=np.array([2, 0, 3, 1, 1, 2, 3, 0], np.int32))
    options["per_rank"] = "dp"
    return [
        permute(
            mesh, f"dp {hidden}, (dp -) -> {rows} {hidden}, (dp)", kernel=f"aclnnMoeTokenPermute{suffix}", **options
        ),
        unpermute(
            mesh,
            f"{rows} {hidden}, dp, (dp -) -> (dp {hidden})",
            sorted_twice,
            summed=("ep",) * windows,
            kernel=f"aclnnMoeTokenUnpermute{suffix}",
            **options,
        ),
    ]


IN_EVERY_MODE = [
    rope("pair_tp", "- tp - -", "(- - - -)"),
    *expert_parallel("pair_ep"),
    add_n("pair", "(dp -)", form="function"),
]

CASES = [
    # 2 cards
    rope("pair_unused", "- - - -", "- - - -"),
    rope("pair", "dp - - -", "- - - -", 1, **HALF),
    rope("pair", "dp - -", "(dp - -)", 2, TND, form="layouts"),  # modes 2 and 3 take a detour on this chip
    rope("pair_tp", "- tp -", "(- - -)", 3, TND, **BRAIN),
    rope("pair", "(dp - - -)", "(- - - -)", 1, form="function"),
    rope("pair_unused", "(- - -)", "(- - -)", 0, ((3, 2, 4), (3, 1, 4)), form="function"),
    rope("pair_tp", "- tp -", "- - -", 1, TND, form="morph"),
    rope("pair_tp", "- - tp -", "(- - tp -)", wrapper="recompute"),
    add_n("pair", "dp -", **HALF),
    add_n("pair_tp", "- tp", form="layouts", **BRAIN),
    permute("pair_unused", "(- -), (- -) -> (- -), (-)", form="function"),
    permute("pair_tp", "- tp, (- -) -> (- tp), (-)", **HALF),
    unpermute("pair_tp", "- tp, (-), (- -) -> (- tp)"),
    *expert_parallel("pair_ep", routing=Routing(4, 2, 6, (0, 6)), **BRAIN),
    *expert_parallel("pair_ep", wrapper="recompute"),
    *data_parallel_moe("pair"),
    *(replace(case, graph=graph) for graph in ("sharding_propagation", "AutoParallel") for case in IN_EVERY_MODE),
    rope("pair_tp", "- tp - -", "- - - -", 1, wrapper="Cell.shard", graph="Cell.shard"),
    Case("nsa_compress", PACKED, "pair_tp", "- tp -, (- tp) -> (- tp -)", **HALF),
    Case("nsa_compress", PACKED, "pair_tp", "- - tp, (- -) -> (- - tp)", form="layouts", **HALF),
    Case("l2_normalize", Sample(x=Random(4, 6), axis=1), "pair", "dp - -> (dp -)"),
    Case("l2_normalize", Sample(x=Random(4, 6), axis=0), "pair_unused", "(- -) -> (- -)", form="function"),
    Case("in_training_reduce_v2", IMAGES, "pair_tp", "- tp - -> (- tp -), (- tp -)"),
    Case("in_training_reduce_v2", IMAGES, "pair_tp", "- - tp -> (- - -), (- - -)", summed=("tp",), **HALF),
    Case("tensor_move", Sample(x=Random(4, 6)), "pair_tp", "- tp -> (- tp)"),
    Case("grouped_matmul", GROUPED, "pair_tp", "(- -), - - tp, (-) -> (- tp)"),
    Case("grouped_matmul", GROUPED, "pair_tp", "- tp, (- tp -), (-) -> (- -)", summed=("tp",)),
    Case(
        "grouped_matmul", grouped([1, 2, 0, 3], 4, 6, spare=2), "pair", "dp -, (dp - -), (dp) -> (dp -)", per_rank="dp"
    ),
    apply_rotary("pair_tp", "- - tp -, - - - -, (- -), (- -)", (4, 2), rotary_dim=4),  # fewer key heads than ranks
    apply_rotary("pair", "- dp - -, (- dp - -), (- -), (- -)", (8, 2), rotary_start=-2),  # a longer table
    apply_rotary(
        "pair", "- dp - -, - dp - -, (- -), (- -), (- dp)", (3, 4), ids=[[0, 1, 2, 2], [2, 0, 1, 0]], sections=(1, 1)
    ),
    Case("l2_normalize", Sample(x=Random(4, 6), axis=0, epsilon=2.0, epsilon_mode="add"), "pair", "- dp -> (- dp)"),
    # 4 cards
    apply_rotary("dp_tp", "- - dp+tp -, - - dp -, (- -), (- -)", (4, 4), (4, 2)),
    apply_rotary("dp_sp", "dp sp - -, (dp sp - -), dp - -, dp - -", (2, 4, 4)),  # whole tables with a row per token
    rope("dp_tp", "dp tp - -", "(- - - -)"),
    rope("dp_sp", "dp - sp -", "- - sp -", 1, **HALF),
    rope("tp_sp", "sp tp -", "(sp - -)", 2, TND, form="layouts", **HALF),
    rope("dp_sp", "dp+sp - -", "dp+sp - -", 3, TND, form="layouts"),
    rope("dp_sp", "dp - sp -", "(dp - sp -)", 0, ((4, 2, 4, 4), (4, 1, 4, 4))),
    rope("tp_spare", "- tp - -", "(- - - -)", 1),
    add_n("dp_tp", "dp tp"),
    add_n("dp_tp", "tp+dp -", form="layouts"),
    *expert_parallel("ep_tp", "tp", **HALF),
    *expert_parallel("ep_spare", form="layouts"),
    *data_parallel_moe("dp_ep", windows=True),
    # 8 cards
    rope("dp_tp_sp", "dp tp sp -", "- - sp -"),
    apply_rotary("dp_tp_sp", "dp sp tp -, dp sp - -, (- -), (- -)", (6, 2), form="layouts", rotary_dim=4),
    rope("dp_tp_sp", "dp tp sp -", "(- - sp -)", 3, **HALF),
    rope("dp_tp_sp", "dp+sp tp -", "(dp+sp - -)", 1, TND, form="layouts", **HALF),
    rope("dp_tp_sp", "sp+dp tp -", "(sp+dp - -)", 2, TND, form="layouts"),
    *data_parallel_moe("dp_ep_tp", windows=True, hidden="tp", form="layouts"),
]

# MindSpore takes any layout on a Morph, and this one cuts through the head.
WRONG_LAYOUT = rope("pair_tp", "- - tp", "- - tp", 0, TND, form="morph", graph="control")
# Right numbers, but the result is wanted in another layout than it has, which takes a collective.
WASTEFUL_LAYOUT = replace(
    rope("pair_tp", "- tp -", "- - -", 0, TND, graph="control"), layouts="- tp -, - - -, - - - -> (tp - -)"
)


def cases_on(cards):
    return [case for case in CASES if case.grid.cards == cards]
