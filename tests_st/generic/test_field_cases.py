"""Kinds of fault that users have reported against similar libraries, each with a small input worked out by hand."""

import numpy as np
import psutil
import pytest

import ms_ops
from tests_st.cases import BY_NAME
from tests_st.harness.arrays import cast, to_tensor, widen
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.running import run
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


def test_control_the_other_modes_answer():
    with pytest.raises(AssertionError, match="not equal"):
        expect("pynative", (quarter_turn(floats([[[1, 2, 3, 4]]]), (1, 1, 4), mode="half"), [[[-2, 1, -4, 3]]]))
