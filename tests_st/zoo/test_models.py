"""Whole models give the same loss and gradients with the adapter on, and our kernels do the work."""

import functools

import numpy as np
import pytest

from ms_ops.adapters.mindformers import rope

from .models import MODELS, Size, training_step

# The one layer's queries and keys. The tables are constants, so there is no "rope_table_grad".
ROPE = {"rope": 2, "rope_full_grad": 2}
MOE = {
    "moe_permute": 1,
    "moe_combine": 2,
    "moe_combine_grad": 1,
    "moe_top_k": 1,
    "moe_top_k_grad": 1,
    "moe_sort_keys": 1,
}


@functools.cache
def unfused(name):
    return training_step(name, Size())()


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert np.abs(value).max() > 0, name
        np.testing.assert_allclose(actual[name], value, rtol=0, atol=1e-4 * min(1, np.abs(value).max()), err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_match_the_unfused_model(name, adapter, launches):
    expected = unfused(name)
    assert not launches()
    adapter.enable()
    assert_same(training_step(name, Size())(), expected)
    assert launches() == ROPE | (MOE if name in ("Qwen3-MoE", "DeepSeek-V3") else {})


def test_control_the_wrong_pairing_is_noticed(adapter, monkeypatch):
    expected = unfused("Llama")
    cell = rope.RotaryPositionEmbedding
    monkeypatch.setattr(rope, "RotaryPositionEmbedding", lambda mode: cell("interleave"))
    adapter.enable()
    wrong = training_step("Llama", Size())()
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same(wrong, expected)
