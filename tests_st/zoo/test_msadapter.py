"""torch_npu's functions, on plain tensors and under the real msadapter 0.1.0."""

import functools
import importlib.metadata
import json

import mindspore as ms
import numpy as np
import pytest

import ms_ops.adapters.msadapter as torch_npu
from tests_st.harness.launching import ENVIRONMENT, assert_succeeded, python

from .programs import torch_style_model


class InPyTorch:
    """The three functions, from their formulas."""

    @staticmethod
    def npu_rotary_mul(x, cos, sin, rotary_mode):
        turned = x.unflatten(-1, (-1, 2)).flip(-1) * x.new_tensor([-1, 1])
        return x * cos + turned.flatten(-2) * sin

    @staticmethod
    def npu_moe_token_permute(tokens, experts):
        sources = experts.flatten().argsort(stable=True)
        return tokens[sources // experts.size(1)], sources.argsort()

    @staticmethod
    def npu_moe_token_unpermute(rows, order, probs):
        return (rows[order].unflatten(0, probs.shape) * probs[..., None]).sum(1)


def losses_in_pytorch(steps):
    import torch

    weights, inputs = ([torch.tensor(each) for each in arrays] for arrays in torch_style_model.data())
    layers = [functools.partial(torch.nn.functional.linear, weight=weight.requires_grad_()) for weight in weights]
    for _ in range(steps):
        loss = torch_style_model.forward(InPyTorch, *layers, *inputs)
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.data -= 0.05 * gradient
        yield loss.item()


@pytest.mark.parametrize("choice", ["launcher", "custom"])
def test_a_torch_style_module_trains_under_msadapter_as_in_pytorch(choice, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "MS_OPS_EAGER", choice)
    run = python("-m", "tests_st.zoo.programs.torch_style", timeout=120)
    assert_succeeded(run)
    report = json.loads(run.stdout.splitlines()[-1])
    np.testing.assert_allclose(report["losses"], list(losses_in_pytorch(10)), rtol=1e-4)
    assert report["losses"][-1] < 0.9 * report["losses"][0]
    assert report["are_its_tensors"] == [True] * 5
    assert report["compressed"] == [[[2, 2]]] * 2
    assert report["plain_stays_plain"]


def all_four(x, cos, sin, experts, probs, weight):
    rotated = torch_npu.npu_rotary_mul(x, cos, sin)
    rows, order = torch_npu.npu_moe_token_permute(ms.ops.reshape(rotated, (2, 2)), experts)
    mixed = torch_npu.npu_moe_token_unpermute(rows, order, probs)
    return torch_npu.npu_nsa_compress(ms.ops.reshape(mixed, (2, 1, 2)), weight, 2, 1, actual_seq_len=[2])


def assert_all_four_work(wrap):
    x, cos, sin, probs, weight = (
        ms.Tensor(each, ms.float32) for each in ([[[1, 2]], [[3, 4]]], [[[0, 0]]], [[[1, 1]]], [[1], [2]], [[1], [10]])
    )
    value, gradient = wrap(ms.value_and_grad(all_four))(x, cos, sin, ms.Tensor([[1], [0]], ms.int32), probs, weight)
    assert value.asnumpy().tolist() == [[[-82, 61]]]
    assert gradient.asnumpy().tolist() == [[[1, -1]], [[20, -20]]]


@pytest.fixture
def eager():
    ms.set_context(mode=ms.PYNATIVE_MODE)


def test_plain_tensors_work_under_jit(eager):
    assert_all_four_work(ms.jit)


def test_nothing_relies_on_the_methods_that_the_current_msadapter_redefines(eager, monkeypatch):
    class Size(tuple):
        pass

    def redefined(*args, **kwargs):
        raise AssertionError("this method means something else under MSAdapter")

    shape = ms.Tensor.shape
    monkeypatch.setattr(ms.Tensor, "shape", property(lambda tensor: Size(shape.__get__(tensor))))
    monkeypatch.setattr(ms.Tensor, "size", property(redefined))
    for name in ("view", "transpose", "repeat", "split"):
        monkeypatch.setattr(ms.Tensor, name, redefined)
    with pytest.raises(AssertionError, match="something else"):
        ms.Tensor([1.0]).split(1)
    assert_all_four_work(lambda function: function)


def test_the_patches_refuse_another_version(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "0.6.0")
    with pytest.raises(ImportError, match="0.1.0 only; found 0.6.0"):
        torch_npu.patch_for_0_1_0()
