"""NsaCompress and its gradient. It is bilinear in input and weight, so the two give every order of gradient."""

from __future__ import annotations

import reprlib
from dataclasses import replace
from typing import Any

from mindspore import Tensor

from ...backends.dispatch import bind
from ...core.call import Call
from ...core.declaration import FLOATS, Input, Kernel, Operator, Output, Rule, Setting
from ...core.settings import UNKNOWN, integers, only, positive
from ..add_n import local_add_n
from . import ascend
from .windows import window_starts


def _ends(value: Any) -> tuple[int, ...]:
    expected = "a tuple or list of the sequences' end offsets: at least one int, none negative, never decreasing"
    ends = integers(value, expected)
    if not ends or any(end < begin for begin, end in zip((0, *ends), ends, strict=False)):
        raise ValueError(expected)
    return ends


def _rule(call: Call) -> Rule:
    return Rule(
        dict.fromkeys(("input", "d_input"), ("tokens", "heads", "head"))
        | dict.fromkeys(("weight", "d_weight"), ("block", "heads"))
        | dict.fromkeys(("output", "output_grad"), ("windows", "heads", "head")),
        whole=("tokens", "block", "windows"),
        summed=("head",),
    )


def _check(call: Call) -> None:
    sizes, ends, block = call.sizes, call.settings["actual_seq_len"], call.settings["compress_block_size"]
    if sizes.setdefault("block", block) != block:
        call.refuse(f"weight must have compress_block_size = {block} rows, got shape {call.shape('weight')}")
    if ends is UNKNOWN:
        return
    if sizes.setdefault("tokens", ends[-1]) != ends[-1]:
        call.refuse(f"actual_seq_len must end at {sizes['tokens']}, the tokens of input, got {reprlib.repr(ends)}")
    windows = sum(map(len, window_starts(call)))
    if sizes.setdefault("windows", windows) != windows:
        call.refuse(f"output_grad must have {windows} rows, one per window, got shape {call.shape('output_grad')}")


def _backward(tensors: Any, settings: Any, output: Tensor, output_grad: Tensor) -> tuple[Any, ...]:
    return _compress_grad((output_grad, tensors[0], tensors[1]), settings)


def _grad_backward(tensors: Any, settings: Any, outputs: Any, gradients: Any) -> tuple[Any, ...]:
    (output_grad, rows, weight), (for_rows, for_weight) = tensors, gradients
    terms = (_compress((for_rows, weight), settings), _compress((rows, for_weight), settings))
    return (local_add_n(terms, ()),) + _compress_grad((output_grad, for_rows, for_weight), settings)


_LET_THROUGH = "CANN lets other values through to a kernel that ignores or misreads them"
COMPRESS = Operator(
    "nsa_compress",
    inputs=(Input("input", FLOATS, (3,)), Input("weight", "input", (2,))),
    settings=(
        Setting("compress_block_size", positive),
        Setting("compress_stride", positive),
        Setting("actual_seq_len", _ends, mutable=True, per_step=True, sequence=True),
        Setting("act_seq_len_type", only(0, _LET_THROUGH)),
        Setting("layout", only("TND", _LET_THROUGH)),
    ),
    outputs=(Output("output", like="input"),),
    rule=_rule,
    check=_check,
    kernel=Kernel(
        "nsa_compress", settings={"block": "compress_block_size", "stride": "compress_stride", "ends": "actual_seq_len"}
    ),
    ascend=ascend.FORWARD,
    backward=_backward,
)
COMPRESS_GRAD = replace(
    COMPRESS,
    name="nsa_compress_grad",
    inputs=(Input("output_grad", FLOATS, (3,)), Input("input", "output_grad", (3,)), Input("weight", "input", (2,))),
    outputs=(Output("d_input", like="input"), Output("d_weight", like="weight")),
    kernel=replace(COMPRESS.kernel, name="nsa_compress_grad"),
    ascend=ascend.BACKWARD,
    backward=_grad_backward,
)
_compress, _compress_grad = bind(COMPRESS), bind(COMPRESS_GRAD)
