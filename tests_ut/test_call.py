"""Output shapes and refusals, from the declarations alone."""

import pytest

import ms_ops  # noqa: F401  (declares the operators)
from ms_ops._core.call import TensorSpec, resolve
from ms_ops._core.identity import Identity, derived_shape
from ms_ops._core.registry import OPERATORS
from ms_ops._core.settings import UNKNOWN, parse_settings


def floats(*shape):
    return TensorSpec("float32", shape)


def ints(*shape):
    return TensorSpec("int32", shape)


def call_of(name, arguments, *settings):
    operator = OPERATORS[f"ms_ops::{name}"]
    return resolve(operator, arguments, parse_settings(operator, operator.with_later_settings(settings)))


def shapes_of(*arguments):
    return [spec.shape for spec in call_of(*arguments).outputs.values()]


@pytest.mark.parametrize(("limit", "rows"), [(None, 6), (0, 6), (4, 4), (9, 6), (-2, 4), (-9, 0), (UNKNOWN, None)])
def test_num_out_tokens_sets_the_rows(limit, rows):
    assert shapes_of("moe_token_permute", [floats(3, 5), ints(3, 2)], limit, False) == [(rows, 5), (6,)]


def test_an_unknown_size_is_learnt_from_another_tensor():
    assert shapes_of("add_n", [floats(None, 3), floats(2, None)]) == [(2, 3)]


def test_an_unknown_table_size_may_be_a_broadcast():
    table = floats(None, 1, 4)
    assert shapes_of("rotary_position_embedding_grad", [floats(5, 2, 4), table, table, floats(5, 2, 4)], 0) == [
        (5, 2, 4),
        (None, 1, 4),
        (None, 1, 4),
    ]


def test_an_unknown_rank_is_filled_in_only_where_one_rank_is_allowed():
    unranked = TensorSpec("float32", None)
    assert shapes_of("add_n", [unranked]) == [None]
    assert shapes_of("moe_token_permute_grad", [unranked, ints(6)], 2, False) == [(3, None)]


def test_known_sizes_are_checked_beside_unknown_ones():
    with pytest.raises(ValueError, match=r"tensors\[1\] must have shape \(axis 0, 3\)"):
        call_of("add_n", [floats(None, 3), floats(2, 4)])


def test_more_slots_than_int32_can_number_are_refused():
    with pytest.raises(ValueError, match="indices must have at most 2147483647 entries"):
        call_of("moe_token_permute", [floats(2**30, 1), ints(2**30, 2)], None, False)


def test_a_setting_that_picks_the_kernel_must_be_constant():
    with pytest.raises(TypeError, match="mode must be a constant"):
        parse_settings(OPERATORS["ms_ops::rotary_position_embedding"], [UNKNOWN])


def test_an_identity_and_the_derived_sizes_give_back_the_outputs():
    call = call_of("moe_token_permute_with_ep", [floats(3, 5), ints(3, 2), None], (1, 5), False)
    in_a_graph = call_of("moe_token_permute_with_ep", [floats(3, 5), ints(3, 2), None], UNKNOWN, False)
    identity = Identity.loads(Identity.of(in_a_graph).dumps().encode())
    assert identity.infer([(3, 5), (3, 2), (2,), derived_shape(call)]) == list(call.outputs.values())
    assert identity.infer([(3, 5), (3, 2), (2,), (0, 3, 6)]) != list(call.outputs.values())


def test_modes_do_not_share_an_identity():
    def mode(value):
        return Identity.of(call_of("rotary_position_embedding", [floats(1, 1, 4)] * 3, value))

    assert mode("half") == mode(0) != mode(1)
