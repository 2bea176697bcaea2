"""Kinds of fault that users have reported against similar libraries, each with a small input worked out by hand."""

import mindspore as ms
import numpy as np
import psutil
import pytest

import ms_ops
from tests_st.cases import BY_NAME
from tests_st.harness.arrays import cast, to_tensor, widen
from tests_st.harness.jobs import Call, Gradient, Mutable
from tests_st.harness.refusing import own_words
from tests_st.harness.running import check, run
from tests_st.harness.selection import every_mode


def floats(values, shape=None):
    array = np.array(values, np.float32)
    return array if shape is None else np.resize(array, shape)


def ints(values):
    return np.array(values, np.int32)


def call(name, cell=None, **arguments):
    return Call(BY_NAME[name], arguments, cell)


def expect(mode, *jobs_and_answers):
    """The first output of each job is exactly its answer."""
    jobs, answers = zip(*jobs_and_answers, strict=True)
    for outputs, answer in zip(run(jobs, mode), answers, strict=True):
        np.testing.assert_array_equal(widen(outputs[0]), np.array(answer, np.float64), strict=True)


def quarter_turn(x, table_shape, cell=None, **settings):
    tables = {"cos": floats(0, table_shape), "sin": floats(1, table_shape)}
    return call("rotary_position_embedding", cell, x=x, **tables, **settings)


@every_mode
def test_each_batch_row_has_its_own_angles(mode):
    def case(shape):
        x, cos, sin = floats([1, 2], shape), floats([1, 1, 0, 0], shape), floats([0, 0, 1, 1], shape)
        return call("rotary_position_embedding", x=x, cos=cos, sin=sin), floats([1, 2, -2, 1], shape)

    expect(mode, case((2, 1, 1, 2)), case((1, 2, 1, 2)), case((3, 2, 1, 2)))


@every_mode
def test_shapes_that_a_chip_refuses(mode):
    def case(width):
        row, shape = np.arange(1, width + 1), (4, 8, 1, width)
        answer = [*-row[width // 2 :], *row[: width // 2]]
        return quarter_turn(floats(row, shape), (1, 1, 1, width)), floats(answer, shape)

    expect(mode, case(6), case(64))


@every_mode
def test_every_path_honours_the_rotation_mode(mode):
    x = floats([[[1, 2, 3, 4]]])
    cases = []
    for name, answer in (("half", [[[-3, -4, 1, 2]]]), ("interleave", [[[-2, 1, -4, 3]]])):
        for cell in (None, ms_ops.nn.RotaryPositionEmbedding(name)):
            cases.append((quarter_turn(x, x.shape, cell, mode=name), answer))
    expect(mode, *cases)


@every_mode
@pytest.mark.parametrize("count", [2, 0])
def test_a_rank_without_tokens_gives_zeros_of_the_right_shape(mode, count):
    tokens, window = floats([[1, 2], [3, 4]])[:count], (count, count)
    dispatch = call("moe_token_permute_with_ep", tokens=tokens, indices=ints([1, 1])[:count], row_range=window)
    combine = call(
        "moe_token_unpermute_with_ep",
        permuted_tokens=tokens[:0],
        sorted_indices=ints([0, 1])[:count],
        num_topk=1,
        row_range=window,
    )
    expect(mode, (dispatch, tokens[:0]), (combine, 0 * tokens), (Gradient(dispatch), 0 * tokens))


@pytest.mark.cpu_only
def test_the_marker_minus_one_is_not_an_expert():
    with pytest.raises(Exception, match="-1"):
        run([call("moe_token_permute", tokens=floats([[1], [2], [3]]), indices=ints([1, -1, 0]))])


@pytest.mark.slow
@pytest.mark.cpu_only
def test_row_offsets_past_32_bits():
    if psutil.virtual_memory().available < 10 * 2**30:
        pytest.skip("needs 10 GiB of free memory")
    rows, hidden = 32769, 65536
    tokens = cast(np.arange(3 * hidden).reshape(3, hidden) % 2039, "float16")
    indices = np.zeros((3, rows // 3), np.int32)
    indices[1, 0] = 1  # This slot alone sorts last, to the row that starts at element 2**31.
    permuted, sorted_indices = ms_ops.moe_token_permute(to_tensor(tokens), to_tensor(indices))
    np.testing.assert_array_equal(permuted.asnumpy()[[0, -2, -1]], tokens[[0, 2, 1]])
    combined = ms_ops.moe_token_unpermute(permuted, sorted_indices, to_tensor(floats(indices)))
    np.testing.assert_array_equal(combined.asnumpy(), tokens * [[0], [1], [0]])


@every_mode
def test_a_shared_table_gets_the_gradient_of_every_head(mode):
    x = floats([[[1, 2], [3, 4]]])
    tables = {"cos": floats(1, (1, 1, 2)), "sin": floats(0, (1, 1, 2))}
    [(_, dcos, _)] = run([call("rotary_position_embedding_grad", dy=floats(1, x.shape), **tables, x=x)], mode)
    assert dcos.tolist() == [[[4, 6]]]


@pytest.mark.cpu_only
@every_mode
def test_add_n_accumulates_in_fp32(mode):
    def case(dtype, large, position):
        terms = np.roll([large, 1, 1, 1, 1], position)
        return call("add_n", tensors=[cast([term] * 35, dtype) for term in terms]), [large + 4] * 35

    expect(mode, *(case(*kind, at) for kind in (("float16", 2048), ("bfloat16", 256)) for at in range(5)))


@every_mode
def test_epsilon_floors_the_gradient_as_it_does_the_value(mode):
    def gradient(x, dy):
        job = Gradient(call("l2_normalize", x=floats([x]), axis=1))
        job.inputs[-1] = floats([dy])
        return job

    # The sums of squares are 0, 0.25, 0.81 and 1.21 times epsilon, then far above it.
    rows = [0, 0], [0.003, 0.004], [0.009, 0], [0.011, 0], [3, 4]
    answers = [100, 100], [100, 100], [100, 100], [0, 1 / 0.011], [0.032, -0.024]
    results = run([gradient(row, [1, 1]) for row in rows], mode)
    np.testing.assert_allclose([dx[0] for (dx,) in results], answers, rtol=1e-5, atol=2e-5)


@every_mode
def test_squares_may_leave_the_range_of_fp16(mode):
    def normalized(values, **settings):
        return call("l2_normalize", x=cast(values, "float16"), axis=0, **settings)

    large, tiny = normalized([300, 400]), normalized([3 * 2.0**-20, 4 * 2.0**-20], epsilon=1e-20)
    moments = call("in_training_reduce_v2", x=cast([[[60000, 60000]]], "float16"))
    expect(mode, (large, cast([0.6, 0.8], "float16")), (tiny, cast([0.6, 0.8], "float16")))
    check([moments, Gradient(large), Gradient(normalized([60000, -60000]))], mode)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sums_over_a_million_elements_do_not_drift(dtype):
    """A running fp32 sum of equal terms rounds the same way at every step, and ends up wrong by a percent."""
    x = cast(np.tile([0.1, 1.7], (1, 1024, 1024, 1)), dtype)
    channels_first = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    jobs = [call("in_training_reduce_v2", x=x, data_format="NHWC"), call("in_training_reduce_v2", x=channels_first)]
    jobs += [call("l2_normalize", x=x, axis=(1, 2)), call("l2_normalize", x=channels_first, axis=(2, 3))]
    for job, outputs in zip(jobs, run(jobs), strict=True):
        for output, expected in zip(outputs, job.expected, strict=True):
            np.testing.assert_allclose(output, expected, rtol=1e-5 if output.dtype == np.float32 else 1e-3)


@every_mode
def test_a_window_never_crosses_into_the_next_sequence(mode):
    """The offsets of a call replace those of the constructor."""
    x, weight = floats([1, 2, 3, 4, 5, 6, 7], (7, 1, 1)), floats([[1], [10]])

    def case(cell):
        return call("nsa_compress", cell, input=x, weight=weight, actual_seq_len=Mutable((3, 4, 7)))

    cells = ms_ops.nn.NsaCompress(2, 1), ms_ops.nn.NsaCompress(2, 1, actual_seq_len=(7,))
    expect(mode, *((case(cell), floats([21, 32, 65, 76], (4, 1, 1))) for cell in cells))


def test_a_cell_that_never_gets_offsets_says_so():
    with pytest.raises((TypeError, ValueError), match="actual_seq_len"):
        ms_ops.nn.NsaCompress(2, 1)(to_tensor(floats(1, (7, 1, 1))), to_tensor(floats(1, (2, 1))))


@pytest.mark.parametrize("ends", [(5, 7, 12), (7, 5, 11)])
def test_offsets_that_a_graph_only_sees_at_run_time_are_checked(ends):
    sample = BY_NAME["nsa_compress"].typical.but(actual_seq_len=Mutable(ends))
    with pytest.raises((ValueError, RuntimeError)) as caught:
        run([call("nsa_compress", **sample.filled("float32"))], "jit")
    assert "actual_seq_len" in own_words(caught.value)


def test_control_the_other_modes_answer():
    with pytest.raises(AssertionError, match="not equal"):
        expect("pynative", (quarter_turn(floats([[[1, 2, 3, 4]]]), (1, 1, 4), mode="half"), [[[-2, 1, -4, 3]]]))


def test_float32_weights_travel_unrounded_with_half_precision_rows():
    token, experts, probs = ms.Tensor([[1.0]], ms.bfloat16), ms.Tensor([[1, 0]]), to_tensor(floats([[0.501, 0.499]]))
    for results in (
        ms_ops.nn.MoeDispatcher(2).dispatch(token, experts, probs),
        ms_ops.nn.MoeDispatcher(2).to_float(ms.bfloat16).dispatch(token, experts, probs),
        ms_ops.moe_token_permute_with_ep(token, experts, probs, row_range=(0, 2)),
    ):
        assert results[0].dtype == ms.bfloat16
        np.testing.assert_array_equal(results[-1].asnumpy(), floats([0.499, 0.501]), strict=True)


def test_the_lowest_weight_is_dropped():
    dispatcher, tokens = ms_ops.nn.MoeDispatcher(1, 1, drop="probs"), ms.Tensor([[1.0], [10.0]])
    rows, _, routed, _ = dispatcher.dispatch(tokens, ms.Tensor([0, 0]), ms.Tensor([0.1, 0.9]))
    assert (rows.asnumpy().tolist(), routed[1].asnumpy().tolist()) == ([[10]], [False, True])


def test_first_choices_queue_first():
    dispatcher = ms_ops.nn.MoeDispatcher(2, 1, drop="choice")
    rows, _, routed = dispatcher.dispatch(ms.Tensor([[1.0], [10.0]]), ms.Tensor([[0, 1], [1, 0]]))
    assert dispatcher.combine(rows, routed).asnumpy().tolist() == [[1], [10]]


def test_groups_are_padded_to_a_multiple():
    tokens, experts = to_tensor(floats([[1], [2], [3], [4], [5], [6]])), ms.Tensor([2, 2, 0, 2, 2, 2])
    rows, counts, _ = ms_ops.nn.MoeDispatcher(3, align=4).dispatch(tokens, experts)
    assert counts.asnumpy().tolist() == [4, 0, 8]
    assert rows.asnumpy().ravel().tolist() == [3, 0, 0, 0, 1, 2, 4, 5, 6, 0, 0, 0]
