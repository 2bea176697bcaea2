"""`apply_rotary` against float64 NumPy."""

from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from ms_ops.blocks import rotary_kernel
from ms_ops.ops.rope.formulas import MODES
from ms_ops.testing.cases import Random
from tests_st.harness.arrays import assert_close, assert_same_bits, cast, to_array
from tests_st.harness.controls import wrong_values
from tests_st.harness.jobs import Call, Gradient, calls, calls_in_turn
from tests_st.harness.running import build_dynamic, check, check_results, context_for, feed, read, run
from tests_st.harness.selection import every_mode
from tests_st.models.rotary import APPLY, LATENT, OF_MODELS, SAMPLES, SEVERAL_AXES, drawn, reference, sample


def test_values_in_every_dtype():
    check(calls(APPLY, [*SAMPLES, *OF_MODELS, sample("TND", (4, 6), [], sequence=0)], APPLY.dtypes))


@every_mode
def test_values_and_gradients(mode):
    jobs = calls_in_turn(
        APPLY, SAMPLES + OF_MODELS if mode == "pynative" else SAMPLES[1:6:4] + OF_MODELS[:4], APPLY.dtypes
    )
    check(jobs + [Gradient(job) for job in jobs], mode)


def test_the_gradient_of_bfloat16_tables_with_ids_under_jit():
    check([Gradient(Call(APPLY, SEVERAL_AXES.filled("bfloat16")))], "jit")


def test_second_order():
    check([Gradient(Gradient(job)) for job in calls(APPLY, [SAMPLES[1], *OF_MODELS[:3]], ["float32"])])


def test_any_combination_of_the_arguments():
    rng = np.random.default_rng(0)
    check(calls_in_turn(APPLY, [drawn(rng) for _ in range(150)], APPLY.dtypes))


@pytest.mark.cpu_only
def test_tensors_that_threads_share():
    """The result is linear in the tables, so one direction checks their gradients."""
    rng = np.random.default_rng(1)
    for job in calls(APPLY, [drawn(rng, most_tokens=700) for _ in range(20)], ["float32"]):
        gradient = Gradient(job)
        outputs, gradients = run([job, gradient])
        job.check(outputs)
        for at, ours in enumerate(gradients):
            direction = rng.standard_normal(ours.shape)
            error = np.vdot(ours, direction) - gradient.weighted_sum(gradient.exact_inputs, {at: direction})
            assert abs(error) < 1e-4 * np.linalg.norm(ours), gradient.label


@pytest.mark.cpu_only
def test_the_kernels_agree_with_their_bodies():
    """Without position ids, which MindSpore cannot look up on CPU."""
    for arguments in (each.filled("float32") for each in SAMPLES + OF_MODELS if "position_ids" not in each.arguments):
        tensors = [arguments.get(name) for name in ("q", "k", "cos", "sin", "position_ids")]
        q, k, cos, sin, ids = (None if each is None else ms.Tensor(each) for each in tensors)
        mode, start = MODES.index(arguments["mode"]), arguments.get("rotary_start", 0)
        settings = arguments["layout"], mode, arguments.get("rotary_dim"), start, None
        dq, dk = (None if each is None else each.cos() for each in (q, k))
        for operator, given in (
            *((rotary_kernel._rotate, (q, k, cos, sin, ids, *settings, False, way)) for way in (False, True)),
            (rotary_kernel._table_gradients, (dq, dk, q, k, cos, ids, *settings)),
        ):
            for ours, body in zip(operator(*given), operator._declaration.body.function(*given), strict=True):
                assert_close(to_array(ours), to_array(body), "float32", rounded_once=False)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_tables_in_another_dtype(dtype):
    wide, half = (SEVERAL_AXES.filled(each) for each in ("float32", dtype))
    tables = {name: cast(wide[name], dtype) for name in ("cos", "sin")}
    job = Call(APPLY, wide | tables)
    check([job, Gradient(job)])
    rounded = Call(APPLY, half | {"cos": wide["cos"], "sin": wide["sin"], "cast_tables": True})
    for ours, expected in zip(*run([rounded, Call(APPLY, half | tables)]), strict=True):
        assert_same_bits(ours, expected)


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


def test_a_graph_takes_queries_and_keys_of_any_lengths():
    steps = [
        [Call(APPLY, LATENT.but(q=Random(2, queries, 2, 8), k=Random(2, keys, 1, 4)).filled("float32"))]
        for queries, keys in ((2, 3), (4, 4), (3, 1))
    ]

    def placeholder(tensor):
        return tensor if tensor.ndim == 2 else ms.Tensor(shape=[2, None, *tensor.shape[2:]], dtype=tensor.dtype)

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
        (
            TypeError,
            "cos",
            sample("BSND", (3, 8), table_dtype="float16").but(q=Random(2, 3, 2, 8, dtype="bfloat16"), k=None),
        ),
        (ValueError, "position_ids", sample("BSND", (3, 8), [0, 1])),
        (ValueError, "layout", sample("BSND", (3, 8)).but(layout="bsnd")),
        (ValueError, "q", sample("BSND", (3, 8)).but(layout="TND")),
        (ValueError, "cos", sample("BSND", (3, 8)).but(k=Random(2, 4, 1, 8))),
        (ValueError, "k", sample("BSND", (3, 8)).but(k=Random(1, 3, 1, 8))),
        (ValueError, "for k", sample("BSND", (3, 8)).but(k=Random(2, 3, 1, 4))),
        (ValueError, "position_ids|k must", sample("BSND", (4, 8), [0, 1, 2]).but(k=Random(2, 4, 1, 8))),
        (ValueError, "rotary_dim", sample("BSND", (3, 2), rotary_dim=8)),
        (ValueError, "rotary_dim", sample("BSND", (3, 3), rotary_dim=3)),
        (ValueError, "rotary_dim", sample("BSND", (3, 3), mode="quarter", rotary_dim=6)),
        (ValueError, "rotary_dim", sample("BSND", (3, 6), rotary_dim=12)),
        (ValueError, "rotary_dim", sample("BSND", (3, 8), rotary_dim=0)),
        *((ValueError, "rotary_start", sample("BSND", (3, 4), rotary_start=start)) for start in (5, -3, -9)),
        (ValueError, "rotary_start .* of k", LATENT.but(rotary_start=4)),
        (TypeError, "rotary_start", sample("BSND", (3, 4), rotary_start=None)),
        (ValueError, "sections needs position_ids", sample("BSND", (3, 8), sections=(2, 2))),
        *((ValueError, "sections", SEVERAL_AXES.but(sections=each)) for each in ((1, 1, 2), (1, 2), (2, 2, -1), ())),
        (ValueError, "only with sections", sample("BSND", (3, 8), [[[0, 1, 2]]] * 3)),
        (ValueError, "sections", sample("BSND", (3, 6), [0, 1, 2], sections=(1, 1, 1))),
        (TypeError, "cast_tables", sample("BSND", (3, 8), cast_tables=1)),
    ],
)
def test_refusals(error, argument, bad):
    job = Call(APPLY, bad.filled("float32"))
    with pytest.raises(error, match=f"apply_rotary: .*({argument})"):
        ms_ops.apply_rotary(**job.bind(feed([job])))


@pytest.mark.cpu_only
@pytest.mark.parametrize("position", [-1, 4])
def test_a_position_outside_the_table_is_an_error(position):
    job = Call(APPLY, sample("BSND", (2, 4, 8), [0, position, 1]).filled("float32"))
    with pytest.raises(RuntimeError, match=rf"position_ids must be in \[0, 4\), got {position}"):
        ms_ops.apply_rotary(**job.bind(feed([job])))[0].asnumpy()
