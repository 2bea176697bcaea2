"""Tensors of more than 2^31 elements. tests_st/generic/test_field_cases.py has MoE permute and unpermute."""

import mindspore as ms
import numpy as np
import psutil
import pytest

import ms_ops

pytestmark = pytest.mark.full

ROWS, WIDTH = 32770, 65536  # The last two rows start at element 2^31 and beyond.
PERIOD = 7  # Does not divide 2^31 / WIDTH, so an offset that wraps reads another row.
ROW_VALUES = np.arange(ROWS) % PERIOD + 1.0
PATTERN = np.float16([1, 2])


@pytest.fixture(scope="module")
def x():
    """Row r repeats (v, 2v), where v is ROW_VALUES[r]."""
    if psutil.virtual_memory().available < 15 * 2**30:
        pytest.skip("needs 15 GiB of free memory")
    ms.set_device("CPU")
    rows = np.tile(np.outer(ROW_VALUES[:PERIOD], PATTERN).astype(np.float16), WIDTH // 2)
    return ms.Tensor.from_numpy(rows[np.arange(ROWS) % PERIOD].reshape(ROWS, 1, WIDTH))


def table(value):
    return ms.Tensor(np.full((1, 1, WIDTH), value, np.float16))


def expect(tensor, row_values, pattern):
    """Checks both ends of every row, and then spoils them, as the next output may get the same memory."""
    rows = tensor.asnumpy().reshape(len(row_values), -1)
    for ends in (rows[:, :2], rows[:, -2:]):
        np.testing.assert_allclose(ends, np.outer(row_values, pattern), rtol=1e-3)
        ends[...] = np.nan


def test_rope(x):
    expect(ms_ops.rotary_position_embedding(x, table(0), table(1), "interleave"), ROW_VALUES, [-2, 1])


def test_rope_gradients(x):
    # Small enough for the sums over all rows to fit float16. The last rows outweigh the rest, so a wrapped read shows.
    weights = np.where(np.arange(ROWS) < ROWS - 2, 2.0**-10, 64)
    other = ms.Tensor.from_numpy(np.repeat(weights.astype(np.float16), WIDTH).reshape(x.shape))
    dx, dcos, dsin = ms_ops.rotary_position_embedding_grad(x, table(0), table(1), other, "interleave")
    expect(dx, ROW_VALUES, [2, -1])
    expect(dcos, [ROW_VALUES @ weights], PATTERN)
    expect(dsin, [ROW_VALUES @ weights], [-1, 2])


def test_add_n(x):
    expect(ms_ops.add_n((x, x, x)), 3 * ROW_VALUES, PATTERN)


def test_tensor_move_and_assign(x):
    copy = ms_ops.tensor_move(x)
    expect(copy, ROW_VALUES, PATTERN)
    assert np.isnan(copy.asnumpy()[-1, 0, -1])
    ms_ops.assign(copy, x)
    expect(copy, ROW_VALUES, PATTERN)


def test_l2_normalize_across_rows(x):
    expect(ms_ops.l2_normalize(x, 0), ROW_VALUES / np.linalg.norm(ROW_VALUES), [1, 1])


def test_l2_normalize_over_everything(x):
    norm = np.linalg.norm(ROW_VALUES) * np.sqrt(5 * WIDTH / 2)
    rows = ms_ops.l2_normalize(x, (0, 1, 2)).asnumpy()[:, 0, -2:]
    np.testing.assert_allclose(rows, np.outer(ROW_VALUES, PATTERN) / norm, rtol=0, atol=2.0**-24)


def test_in_training_reduce(x):
    sums, squares = ms_ops.in_training_reduce_v2(x)
    np.testing.assert_array_equal(sums.asnumpy().ravel(), ROW_VALUES * 3 * WIDTH / 2)
    np.testing.assert_array_equal(squares.asnumpy().ravel(), ROW_VALUES**2 * 5 * WIDTH / 2)


def test_nsa_compress(x):
    weight = ms.Tensor(np.float16([[1], [10]]))
    compressed = ms_ops.nsa_compress(x, weight, 2, 1, actual_seq_len=(ROWS,))
    expect(compressed, ROW_VALUES[:-1] + 10 * ROW_VALUES[1:], PATTERN)


def test_nsa_compress_gradient(x):
    weight = ms.Tensor(np.float16([[3]]))
    expect(ms_ops.nsa_compress_grad(x, x, weight, 1, 1, actual_seq_len=(ROWS,))[0], 3 * ROW_VALUES, PATTERN)


def test_moe_gradient(x):
    rows, backwards = x.reshape(ROWS, WIDTH), ms.Tensor(np.arange(ROWS, dtype=np.int32)[::-1].copy())
    probs = ms.Tensor(np.full((ROWS, 1), 2, np.float32))
    d_rows, d_probs = ms_ops.moe_token_unpermute_grad(rows, rows, backwards, probs)
    expect(d_rows, 2 * ROW_VALUES[::-1], PATTERN)
    np.testing.assert_array_equal(d_probs.asnumpy().ravel(), ROW_VALUES * ROW_VALUES[::-1] * 5 * WIDTH / 2)


def test_control_offsets_that_wrap(x):
    with pytest.raises(AssertionError, match="Not equal"):
        expect(ms_ops.tensor_move(x), ROW_VALUES[np.arange(ROWS) % (2**31 // WIDTH)], PATTERN)
