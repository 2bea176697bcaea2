"""Declares cases, and compares MindSpore's values and gradients with PyTorch's in float64."""

import functools
import operator

import mindspore as ms
import numpy as np
import torch
from mindspore import mint

CHECKS = {}
_TOLERANCES = {ms.float32: 2e-5, ms.float16: 4e-3, ms.bfloat16: 3e-2}
_generator = np.random.default_rng(0)


def normal(*shape):
    return _generator.standard_normal(shape).astype(np.float32)


def uniform(low, high, *shape):
    return _generator.uniform(low, high, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def check(function, name=None):
    """Registers a function that raises if something is wrong."""
    name = name or function.__name__
    taken = sum(each.split(" #")[0] == name for each in CHECKS)
    CHECKS[f"{name} #{taken + 1}" if taken else name] = function


def case(name, ours, reference, *inputs, grad=True, graph=False, dtype=ms.float32):
    """`grad` may list the inputs to differentiate by; True is every floating one. `graph` adds a compiled run."""
    check(functools.partial(_compare, ours, reference, inputs, grad, False, dtype), name)
    if graph:
        check(functools.partial(_compare, ours, reference, inputs, grad, True, dtype), f"{name} in a graph")


def both(name, function, *inputs, **options):
    """A case whose function takes `mint` or `torch` first."""
    case(name, functools.partial(function, mint), functools.partial(function, torch), *inputs, **options)


def call(name, *arguments, grad=True, dtype=ms.float32, **keywords):
    """A function that `mint` and `torch` share. "F." is nn.functional, and "." is a method of the first argument."""
    arrays = [each for each in (*arguments, *keywords.values()) if isinstance(each, np.ndarray)]

    def function(library, *tensors):
        tensors = iter(tensors)
        first, *rest = [next(tensors) if isinstance(each, np.ndarray) else each for each in arguments]
        named = {key: next(tensors) if isinstance(each, np.ndarray) else each for key, each in keywords.items()}
        if name.startswith("."):
            return getattr(first.clone(), name[1:])(*rest, **named)
        if keywords.get("inplace"):
            first = first.clone()
        return operator.attrgetter(name.replace("F.", "nn.functional."))(library)(first, *rest, **named)

    both(name, function, *arrays, grad=grad, dtype=dtype)


def to_numpy(tensor):
    if isinstance(tensor, torch.Tensor):
        return tensor.detach().numpy()
    if isinstance(tensor, ms.Tensor):
        return (tensor.float() if tensor.dtype == ms.bfloat16 else tensor).asnumpy()
    return np.asarray(tensor)


def _listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def _assert_close(what, actual, expected, tolerance):
    for place, (one, other) in enumerate(zip(_listed(actual), _listed(expected), strict=True)):
        one, other = to_numpy(one), to_numpy(other)
        assert one.shape == other.shape, f"{what} {place} has shape {one.shape}, not {other.shape}"
        if other.dtype.kind == "f":
            np.testing.assert_allclose(one, other, tolerance, tolerance, err_msg=f"{what} {place}")
        else:
            np.testing.assert_array_equal(one, other, err_msg=f"{what} {place}")


def _compare(ours, reference, inputs, grad, graph, dtype):
    floating = [place for place, each in enumerate(inputs) if each.dtype.kind == "f"]
    by = tuple(floating if grad is True else grad or ())
    tensors = [ms.Tensor(each, dtype if place in floating else None) for place, each in enumerate(inputs)]
    exact = [torch.tensor(to_numpy(each)) for each in tensors]
    exact = [
        each.double().requires_grad_(place in by) if place in floating else each for place, each in enumerate(exact)
    ]
    expected = _listed(reference(*exact))
    _assert_close("output", (ms.jit(ours) if graph else ours)(*tensors), expected, _TOLERANCES[dtype])
    if not by:
        return
    # Unequal weights, since a plain sum hides a gradient that lands on the wrong element.
    weights = [np.cos(np.arange(each.numel()) + 1.0).reshape(each.shape) * each.requires_grad for each in expected]
    total = sum((each * torch.tensor(weight)).sum() for each, weight in zip(expected, weights, strict=True))
    used = tuple((place, ms.Tensor(weight, ms.float32)) for place, weight in enumerate(weights) if weight.any())

    def weighted(*arguments):
        results = ours(*arguments)
        results = results if isinstance(results, (tuple, list)) else (results,)  # the compiler cannot read a union
        loss = 0
        for place, weight in used:
            loss = loss + (results[place].float() * weight).sum()
        return loss

    gradient = ms.grad(weighted, by)
    actual = (ms.jit(gradient) if graph else gradient)(*tensors)
    _assert_close("gradient", actual, torch.autograd.grad(total, [exact[place] for place in by]), _TOLERANCES[dtype])
