"""`packed_positions`, on the host and on a graph's tensors."""

import mindspore as ms
import numpy as np
import pytest

import ms_ops


@pytest.mark.parametrize("wrap", [list, np.array, ms.Tensor])
def test_field_case_positions_of_packed_sequences_on_two_ranks(wrap):
    def positions(**ranks):
        result = ms_ops.packed_positions(wrap([0, 4, 4, 12]), **ranks)
        assert result.dtype == ms.int32
        return result.asnumpy().tolist()

    assert positions() == [*range(4), *range(8)]
    assert [positions(cp_size=2, cp_rank=rank) for rank in (0, 1)] == [[0, 3, 0, 1, 6, 7], [1, 2, 2, 3, 4, 5]]


def test_without_a_total_a_graph_needs_constants():
    def constant():
        return ms_ops.packed_positions((0, 2, 5))

    def variable(offsets):
        return ms_ops.packed_positions(offsets)

    assert ms.jit(constant)().asnumpy().tolist() == [0, 1, 0, 1, 2]
    with pytest.raises(TypeError, match="cu_seqlens must be known on the host"):
        ms.jit(variable)(ms.Tensor([0, 2, 5]))


@pytest.mark.parametrize(
    ("error", "argument", "offsets", "ranks"),
    [
        (ValueError, "cu_seqlens", [4, 12], {}),
        (ValueError, "cu_seqlens", [0, 4, 3], {}),
        (ValueError, "cu_seqlens", [], {}),
        (ValueError, "cu_seqlens", [0, 2**31], {}),
        (TypeError, "cu_seqlens", [0, 4.0], {}),
        (ValueError, "cu_seqlens", [0, 6], {"cp_size": 2}),
        (ValueError, "cp_rank", [0, 4], {"cp_size": 2, "cp_rank": 2}),
        (ValueError, "cp_size", [0, 4], {"cp_size": 0}),
        *((ValueError, "starts", [0, 4], {"starts": starts}) for starts in ([-1], [1, 2], [2**31 - 3])),
        (TypeError, "starts", [0, 4], {"starts": 1}),
        *((ValueError, "total", [0, 4], {"total": total}) for total in (3, -1, 2**31)),
        (ValueError, "total", [0, 4], {"total": 5, "cp_size": 2}),
        (TypeError, "total", [0, 4], {"total": 4.0}),
    ],
)
def test_positions_refusals(error, argument, offsets, ranks):
    with pytest.raises(error, match=f"packed_positions: .*{argument}"):
        ms_ops.packed_positions(offsets, **ranks)


def by_definition(offsets, starts, total, ranks, rank):
    positions = []
    for start, length in zip(starts, np.diff(offsets), strict=True):
        chunks = np.array_split(np.arange(start, start + length), 2 * ranks)
        positions += [*chunks[rank], *chunks[-1 - rank]]
    return positions + [0] * (total // ranks - len(positions))


def test_one_graph_serves_every_packing_as_the_host_does():
    def positions(offsets, starts):
        return (
            ms_ops.packed_positions(offsets, starts=starts, total=36),
            ms_ops.packed_positions(offsets, cp_size=3, cp_rank=1, starts=starts, total=36),
            ms_ops.packed_positions(offsets, cp_size=3, cp_rank=0, starts=(7, 0, 2), total=36),
        )

    compiled = ms.jit(positions)
    for offsets, starts in (([0, 6, 18, 36], [0, 0, 0]), ([0, 0, 12, 12], [9, 5, 1]), ([0, 0, 0, 0], [1, 1, 1])):
        splits = (starts, 36, 1, 0), (starts, 36, 3, 1), ((7, 0, 2), 36, 3, 0)
        for run in (positions, compiled):
            results = run(ms.Tensor(offsets, ms.int32), ms.Tensor(starts))
            assert [each.dtype for each in results] == [ms.int32] * 3
            assert [each.asnumpy().tolist() for each in results] == [by_definition(offsets, *each) for each in splits]


def test_mutable_offsets_in_a_graph():
    @ms.jit
    def positions(offsets):
        return ms_ops.packed_positions(offsets, total=4)

    assert [positions(ms.mutable(each)).asnumpy().tolist() for each in ((0, 1, 4), (0, 2, 3))] == [
        [0, 0, 1, 2],
        [0, 1, 0, 0],
    ]


@pytest.mark.cpu_only
@pytest.mark.parametrize("offsets", [[1, 4, 8], [0, 8, 4], [0, 4, 12], [0, 2, 8]])
def test_a_graph_checks_the_offsets_as_it_runs(offsets):
    @ms.jit
    def positions(offsets):
        return ms_ops.packed_positions(offsets, cp_size=2, total=8)

    with pytest.raises(RuntimeError, match="packed_positions: .*cu_seqlens must be"):
        positions(ms.Tensor(offsets)).asnumpy()
