"""A slip in a declaration is a ValueError at definition, and leaves nothing behind."""

import itertools

import pytest
from mindspore import Tensor

from ms_ops import library, parallel
from ms_ops.library import Input, Output, Rule, Setting

RULE = "x[... h], gamma[h] -> y[... h]"
_numbers = itertools.count()


def body(x: Tensor, gamma: Tensor, *, epsilon: float = 1e-6) -> Tensor:
    return x * gamma + epsilon


def untyped(x, gamma, scale):
    return x


def starred(x: Tensor, gamma: Tensor, *more) -> Tensor:
    return x


def with_a_dict(x: Tensor, gamma: Tensor, table: dict) -> Tensor:
    return x


def wrong_default(x: Tensor, gamma: Tensor, count: int = 1.5) -> Tensor:
    return x


def declare(rule=RULE, function=body, name=None, **options):
    return library.operator(name or f"slips::op{next(_numbers)}", rule, **options)(function)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"name": "rms_norm"}, "namespace::name"),
        ({"name": "ms_ops::add_n"}, "already declared, in ms_ops.ops.add_n"),
        ({"split": ["hh"]}, "split names 'hh'"),
        ({"summed": ["batch"]}, "summed names 'batch'"),
        ({"split": "h"}, r"bare string 'h'; write \['h'\]"),
        ({"split": ["h"], "summed": ["h"]}, "in both split and summed"),
        ({"rule": "x[... h], gamma[h] -> y[...]", "split": ["h"]}, "the output y lacks.*list it in summed"),
        ({"rule": "x[... 2*h], gamma[h] -> y[... h]", "split": ["h"]}, "not contiguous"),
        ({"rule": "x[h h], gamma[h] -> y[h]", "split": ["h"]}, "x has it twice"),
        ({"rule": "x[h], gamma[h] -> y[h m]", "split": ["m"], "check": print}, "'m' cannot be split, because no input"),
        ({"rule": "x[... h], gama[h] -> y[... h]"}, "the rule names 'gama'"),
        ({"rule": "x[... h] -> y[... h]"}, "no dimensions for the tensor gamma"),
        ({"rule": "x[... h], gamma[h] -> y[... g]"}, "gives the size of the dimension 'g'"),
        ({"rule": "x[... h], gamma[h]"}, "must have the form"),
        ({"rule": "x[... h+1], gamma[h] -> y[h]"}, "'h\\+1' .* is no dimension"),
        ({"rule": "x[... ...], gamma[h] -> y[h]"}, r"has \.\.\. twice"),
        ({"rule": "x[h], gamma[h] -> y[h?]"}, "only an input may be broadcast"),
        ({"rule": "x[h], gamma[h] -> y[h], z[h]"}, "has 2 outputs, but body returns"),
        ({"rule": "x[h], gamma[h], epsilon[] -> y[h]"}, "lists epsilon as a tensor"),
        ({"rule": lambda call: Rule({})}, "needs outputs="),
        ({"inputs": {"gama": Input()}}, "inputs names 'gama'"),
        ({"inputs": {"x": Input(dtypes="float32")}}, "bare string"),
        ({"inputs": {"x": Input(dtypes=["fp16"])}}, "names 'fp16'"),
        ({"inputs": {"x": Input(like="gamma")}}, "like of x"),
        ({"inputs": {"gamma": Input(ranks=[2])}}, "ranks of gamma"),
        ({"outputs": {"y": Output(needs="gamma")}}, "needs of y"),
        ({"settings": {"eps": Setting()}}, "settings names 'eps'"),
        ({"function": untyped}, "scale .* needs a type annotation"),
        ({"function": starred}, "must name each parameter"),
        ({"function": with_a_dict}, "table: a setting is"),
        ({"function": wrong_default}, "the default of count must be an int"),
        ({"function": lambda x, gamma: x}, "write it with def"),
    ],
)
def test_in_the_decorator(slip, message):
    name = f"slips::op{next(_numbers)}"
    with pytest.raises(ValueError, match=message):
        declare(**{"name": name} | slip)
    assert declare(name=name).__name__ == "body"


def misspelt_backward(dy, x, gama):
    return dy, dy


def no_gradient_taken(*, epsilon):
    return None, None


def right_backward(dy, x):
    return dy, None


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda op: op.backward(misspelt_backward), "the parameter 'gama' of misspelt_backward"),
        (lambda op: op.backward(no_gradient_taken), "must first take a gradient"),
        (lambda op: op.backward(op.backward(right_backward)), "already has its backward"),
        (lambda op: op.cpu_kernel("no_such_library.so", "scale"), "no_such_library.so"),
        (lambda op: op.cpu_kernel(None, "no_such_kernel"), "no_such_kernel"),
        (lambda op: op.cpu_kernel(None, "tensor_move"), "has no parameter for gamma.*omits"),
        (lambda op: op.cpu_kernel(None, "add_n"), r"tensors\[\] .* matches none"),
        (lambda op: op.detour("a", "b", when=True), "when must be a function"),
        (lambda op: op.detour("a", "b", when=bool, run=untyped), "the parameter 'scale'"),
        (lambda op: op.cell("Rms Norm"), "must be an identifier"),
        (lambda op: op.cell("RmsNorm", per_call=["eps"]), "per_call names 'eps'"),
    ],
)
def test_in_an_addition(add, message):
    with pytest.raises(ValueError, match=rf"^slips::op\d+: .*{message}"):
        add(declare())


def test_a_rule_that_is_a_function_cannot_split_what_no_input_has():
    """Every card would compute all of it, and pass that off as its part."""
    rule = Rule({"x": ["h"], "gamma": ["h"], "y": ["h", "m"]}, split=["h", "m"])
    operator = declare(lambda call: rule, outputs={"y": Output()}, check=lambda call: call.sizes.update(m=4))
    assert parallel.infer_layout(operator, [(6,), (6,)], None, [(2, 1)]).local_output_shapes == ((3, 4),)
    with pytest.raises(ValueError, match=r"axis 1 \(m\) of y must be whole on every card"):
        parallel.infer_layout(operator, [(6,), (6,)], None, [(1, 2)])
