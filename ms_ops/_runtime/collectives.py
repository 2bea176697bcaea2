"""This process's place among the ranks, and communication groups."""

from __future__ import annotations

import functools
import hashlib

import mindspore as ms
from mindspore.communication import GlobalComm, create_group, get_group_size, get_rank


def world() -> tuple[int, int]:
    """This rank, and how many there are."""
    if GlobalComm.INITED:
        return get_rank(), get_group_size()
    return ms.get_auto_parallel_context("global_rank"), ms.get_auto_parallel_context("device_num")


@functools.cache
def group_of(ranks: tuple[int, ...]) -> str:
    if len(ranks) == world()[1]:
        return GlobalComm.WORLD_COMM_GROUP
    name = f"ms_ops_{hashlib.sha256(repr(ranks).encode()).hexdigest()[:16]}"
    create_group(name, list(ranks))
    return name
