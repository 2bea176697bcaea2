"""What users of similar libraries have needed for today's models, each with a small input worked out by hand.

Those that need several ranks are in `tests_st/distributed`, and those of the dispatcher in `test_field_cases.py`.
"""

from dataclasses import replace

import mindspore as ms
import numpy as np
import pytest

import ms_ops
from tests_st.generic.test_field_cases import call, floats, ints
from tests_st.harness.arrays import cast, dtype_of, widen
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.running import check, run
from tests_st.models.rotary import APPLY

eagerly_and_in_a_graph = pytest.mark.parametrize("mode", ["pynative", "jit"])


def expect(mode, *jobs_and_answers):
    """An answer has each output's numbers, end to end."""
    jobs, answers = zip(*jobs_and_answers, strict=True)
    for job, outputs, answer in zip(jobs, run(jobs, mode), answers, strict=True):
        assert [None if each is None else widen(each).ravel().tolist() for each in outputs] == answer, job.label
        assert dtype_of(outputs[0]) == dtype_of(job.inputs[0])


def quarter_turn(q, k, width, dtype="float32", rows=1, **settings):
    """`q` and `k` have a row per token."""
    tensors = {"q": q, "k": k, "cos": np.zeros((rows, width)), "sin": np.ones((rows, width))}
    arrays = {name: None if each is None else cast(each, dtype) for name, each in tensors.items()}
    arrays |= {name: arrays[name][None, :, None] for name in "qk" if arrays[name] is not None}
    return Call(APPLY, arrays | settings)


@eagerly_and_in_a_graph
def test_rotary_tables_with_one_angle_per_pair(mode):
    x = [[1, 2, 3, 4]]
    expect(
        mode, (quarter_turn(x, x, 2, rotary_dim=4), [[-3, -4, 1, 2]] * 2), (quarter_turn(x, x, 2), [[-2, 1, 3, 4]] * 2)
    )


@eagerly_and_in_a_graph
def test_latent_attention_has_its_rotary_channels_last(mode):
    jobs = [quarter_turn([[1, 2, 3, 4]], [[5, 6]], 2, dtype, rotary_start=-2) for dtype in ("float32", "bfloat16")]
    expect(mode, *((job, [[1, 2, -4, 3], [-6, 5]]) for job in jobs))


@eagerly_and_in_a_graph
def test_three_rotary_position_axes(mode):
    q, cos, sin = floats([[[[1, 2, 3, 4, 5, 6]]]]), floats([[1] * 6, [0] * 6]), floats([[0] * 6, [1] * 6])
    job = Call(
        APPLY, {"q": q, "k": q, "cos": cos, "sin": sin, "position_ids": ints([[0], [1], [0]]), "sections": (1, 1, 1)}
    )
    expect(mode, (job, [[1, -5, 3, 4, 2, 6]] * 2))


@eagerly_and_in_a_graph
def test_rotary_queries_alone_and_keys_of_another_length(mode):
    q, k = [[1, 2], [3, 4]], [[1, 2], [3, 4], [5, 6]]
    turned = [-2, 1, -4, 3]
    expect(
        mode,
        (quarter_turn(q, None, 2, rows=3), [turned, None]),
        (quarter_turn(q, k, 2, rows=3), [turned, [*turned, -6, 5]]),
    )


@eagerly_and_in_a_graph
def test_rotary_tables_in_another_precision(mode):
    x, cos, sin = floats([[[256, 256]]]), floats(1 + 2**-9, (1, 1, 2)), floats(1, (1, 1, 2))
    half = {"cos": cast(cos, "float16"), "sin": cast(sin, "float16")}
    block = {"k": None, "layout": "TND"}
    expect(
        mode,
        (call("rotary_position_embedding", x=cast(x, "bfloat16"), cos=cos, sin=sin), [[0.5, 512]]),
        (call("rotary_position_embedding", x=x, **half), [[0.5, 512.5]]),
        (Call(APPLY, {"q": x, **half, **block}), [[0.5, 512.5], None]),
        (Call(APPLY, {"q": cast(x, "bfloat16"), "cos": cos, "sin": sin, **block}), [[0.5, 512], None]),
        (
            Call(APPLY, {"q": cast(x, "bfloat16"), "cos": cos, "sin": sin, **block, "cast_tables": True}),
            [[0, 512], None],
        ),
    )


@eagerly_and_in_a_graph
def test_packing_as_a_tensor_and_sequences_that_go_on_from_an_offset(mode):
    def positions(offsets):
        return ms_ops.packed_positions(offsets, total=5), ms_ops.packed_positions((0, 2, 5), starts=(5, 1))

    results = (ms.jit(positions) if mode == "jit" else positions)(ms.Tensor([0, 2, 5, 5], ms.int32))
    assert [each.asnumpy().tolist() for each in results] == [[0, 1, 0, 1, 2], [5, 6, 1, 2, 3]]


@eagerly_and_in_a_graph
def test_permute_of_8_bit_rows(mode):
    rows, experts = np.array([[1], [-2]], np.int8), ints([1, 0])
    with_probs = call(
        "moe_token_permute_with_ep", tokens=rows, indices=experts, probs=floats([0.25, 0.5]), row_range=(0, 1)
    )
    expect(
        mode,
        (call("moe_token_permute", tokens=rows, indices=experts), [[-2, 1], [1, 0]]),
        (call("moe_token_permute", tokens=rows.view(np.uint8), indices=experts), [[254, 1], [1, 0]]),
        (with_probs, [[-2], [1, 0], [0.5]]),
    )
    check([Gradient(Call(replace(with_probs.operator, differentiable=("probs",)), with_probs.arguments))], mode)


@eagerly_and_in_a_graph
def test_the_dispatcher_takes_8_bit_rows(mode):
    dropless, padded = ms_ops.nn.MoeDispatcher(2), ms_ops.nn.MoeDispatcher(2, capacity=2)

    def rows(tokens, ids, routing_map):
        return dropless(tokens, ids)[0], dropless(tokens, routing_map)[0], padded(tokens, ids)[0]

    arguments = ms.Tensor([[1], [-2]], ms.int8), ms.Tensor([1, 0]), ms.Tensor([[False, True], [True, False]])
    results = (ms.jit(rows) if mode == "jit" else rows)(*arguments)
    assert {each.dtype for each in results} == {ms.int8}
    assert [each.asnumpy().ravel().tolist() for each in results] == [[-2, 1], [-2, 1], [-2, 0, 1, 0]]


@eagerly_and_in_a_graph
def test_nsa_offsets_as_a_tensor_and_a_buffer_longer_than_its_sequences(mode):
    weight = ms.Tensor([[1.0], [1.0]])

    def compressed(x, ends):
        return ms_ops.nsa_compress(x, weight, 2, 2, actual_seq_len=ends)

    def both_ways(x, ends):
        return compressed(x, ends), ms.grad(compressed)(x, ends)

    step = ms.jit(both_ways) if mode == "jit" else both_ways
    for x, ends, answers in (
        ([1, 2, 3, 4, 5], [0, 3, 5], [[3, 9], [1, 1, 0, 1, 1]]),
        ([1, 2, 3, 4, 5], [1, 3, 3], [[5], [0, 1, 1, 0, 0]]),
    ):
        results = step(ms.Tensor(floats(x, (5, 1, 1))), ms.Tensor(ends, ms.int32))
        assert [each.asnumpy().ravel().tolist() for each in results] == answers
    padded = floats([1, 2, 3, 4, 99, 99], (6, 1, 1))
    sizes = {"compress_block_size": 2, "compress_stride": 2, "actual_seq_len": (2, 4)}
    expect(mode, (call("nsa_compress", input=padded, weight=floats([[1], [1]]), **sizes), [[3, 7]]))


@eagerly_and_in_a_graph
def test_epsilon_is_added(mode):
    job = call("l2_normalize", x=floats([6e-4, 8e-4]), axis=0, epsilon=1e-6, epsilon_mode="add")
    np.testing.assert_allclose(run([job], mode)[0][0], [0.42426, 0.56569], atol=1e-5)


def test_control_the_rotary_channels_first():
    with pytest.raises(AssertionError):
        expect("pynative", (quarter_turn([[1, 2, 3, 4]], [[5, 6]], 2), [[1, 2, -4, 3], [-6, 5]]))
