"""`apply_rotary` and `packed_positions` against float64 NumPy."""

from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from ms_ops.testing.cases import Random
from tests_st.harness.controls import wrong_values
from tests_st.harness.jobs import Call, Gradient, calls, calls_in_turn
from tests_st.harness.running import build_dynamic, check, check_results, context_for, feed, read
from tests_st.harness.selection import every_mode
from tests_st.models.rotary import APPLY, SAMPLES, reference, sample


def test_values_in_every_dtype():
    check(calls(APPLY, [*SAMPLES, sample("TND", (4, 6), [], sequence=0)], APPLY.dtypes))


@every_mode
def test_values_and_gradients(mode):
    jobs = calls_in_turn(APPLY, SAMPLES if mode == "pynative" else SAMPLES[1:6:2], APPLY.dtypes)
    check(jobs + [Gradient(job) for job in jobs], mode)


def test_second_order():
    check([Gradient(Gradient(Call(APPLY, SAMPLES[1].filled("float32"))))])


@pytest.mark.parametrize("mode", ["pynative", "jit"])
def test_the_gradient_of_an_empty_batch(mode):
    empty = [
        sample("TND", (4, 6), [], sequence=0),
        sample("BSND", (3, 8)).but(q=Random(0, 3, 2, 8), k=Random(0, 3, 1, 8)),
    ]
    check([Gradient(job) for job in calls(APPLY, empty, ["float32"])], mode)


def test_vmap_over_the_queries_alone():
    job = Call(APPLY, sample("TND", (4, 6), [3, 0, 3]).filled("float32"))
    q, *others = feed([job])

    def rotated(q, k, cos, sin, ids):
        return ms_ops.apply_rotary(q, k, cos, sin, layout="TND", position_ids=ids)

    results = ms.vmap(rotated, (0, None, None, None, None))(ms.Tensor(np.stack([job.inputs[0]] * 2)), *others)
    job.check([each.asnumpy()[1] for each in results])


def test_q_may_be_overwritten_after_the_call():
    cos, sin = ms.Tensor([[0.0, 0.0]]), ms.Tensor([[1.0, 1.0]])

    def rotated_and_then_overwritten(given):
        q = given * 1
        rotated = ms_ops.apply_rotary(q, q, cos, sin, layout="TND")[0]
        q *= 2
        return rotated

    assert ms.grad(rotated_and_then_overwritten)(ms.Tensor([[[1.0, 2.0]]])).asnumpy().tolist() == [[[1, -1]]]


def test_a_graph_takes_any_number_of_packed_tokens():
    steps = [[Call(APPLY, sample("TND", (4, 6), ids, sequence=len(ids)).filled("float32"))] for ids in ([1], [3, 0, 2])]

    def placeholder(tensor):
        return tensor if tensor.ndim == 2 else ms.Tensor(shape=[None, *tensor.shape[1:]], dtype=tensor.dtype)

    with context_for("graph"):
        net = build_dynamic(steps[0], placeholder)
        for jobs in steps:
            check_results(jobs, read(net(*feed(jobs))))


def test_control_the_wrong_pairing():
    with wrong_values():
        wrong = replace(APPLY, reference=lambda **arguments: reference(**arguments | {"mode": "interleave"}))
        check([Call(wrong, SAMPLES[0].filled("float32"))])


@pytest.mark.parametrize(("mode", "expected"), [("half", [-3, -4, 1, 2, 5, 6]), ("interleave", [-2, 1, -4, 3, 5, 6])])
def test_field_case_the_rotary_width_is_not_the_head_width(mode, expected):
    x, cos, sin = (ms.Tensor(each, ms.float32) for each in ([[[[1, 2, 3, 4, 5, 6]]]], [[0] * 4], [[1] * 4]))
    assert [each.asnumpy().ravel().tolist() for each in ms_ops.apply_rotary(x, x, cos, sin, mode=mode)] == [
        expected
    ] * 2


@pytest.mark.parametrize(
    ("error", "argument", "bad"),
    [
        (ValueError, "cos", sample("BSND", (2, 8))),
        (ValueError, "cos", sample("BSND", (3, 10))),
        (ValueError, "cos", sample("BSND", (3, 3))),
        (ValueError, "cos", sample("BSND", (3, 3, 8))),
        (ValueError, "cos", sample("TND", (2, 3, 8))),
        (TypeError, "cos", sample("BSND", (3, 8), table_dtype="float16")),
        (ValueError, "position_ids", sample("BSND", (3, 8), [0, 1])),
        (ValueError, "layout", sample("BSND", (3, 8)).but(layout="bsnd")),
        (ValueError, "q", sample("BSND", (3, 8)).but(layout="TND")),
        (ValueError, "k", sample("BSND", (3, 8)).but(k=Random(2, 4, 1, 8))),
    ],
)
def test_refusals(error, argument, bad):
    job = Call(APPLY, bad.filled("float32"))
    with pytest.raises(error, match=f"apply_rotary: .*{argument}"):
        ms_ops.apply_rotary(**job.bind(feed([job])))


@pytest.mark.cpu_only
@pytest.mark.parametrize("position", [-1, 4])
def test_a_position_outside_the_table_is_an_error(position):
    job = Call(APPLY, sample("BSND", (2, 4, 8), [0, position, 1]).filled("float32"))
    with pytest.raises(RuntimeError, match=rf"position_ids must be in \[0, 4\), got {position}"):
        ms_ops.apply_rotary(**job.bind(feed([job])))[0].asnumpy()


@pytest.mark.parametrize("wrap", [list, np.array, ms.Tensor])
def test_field_case_positions_of_packed_sequences_on_two_ranks(wrap):
    def positions(**ranks):
        result = ms_ops.packed_positions(wrap([0, 4, 4, 12]), **ranks)
        assert result.dtype == ms.int32
        return result.asnumpy().tolist()

    assert positions() == [*range(4), *range(8)]
    assert [positions(cp_size=2, cp_rank=rank) for rank in (0, 1)] == [[0, 3, 0, 1, 6, 7], [1, 2, 2, 3, 4, 5]]


def test_positions_in_a_graph_must_be_constants():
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
    ],
)
def test_positions_refusals(error, argument, offsets, ranks):
    with pytest.raises(error, match=f"packed_positions: .*{argument}"):
        ms_ops.packed_positions(offsets, **ranks)
