"""Some kernels keep a count or a stride in few bits. A call stays with the kernel up to the last size that fits."""

import pytest

from ms_ops._core.call import TensorSpec, resolve
from ms_ops._core.registry import OPERATORS
from ms_ops._core.settings import parse_settings
from ms_ops._runtime.ascend.target import this_target
from ms_ops._runtime.routing import route_of


def detour(name, dtype, shapes, settings):
    operator = OPERATORS[f"ms_ops::{name}"]
    tensors = [shape and TensorSpec(dtype, shape) for shape in shapes]
    route = route_of(resolve(operator, tensors, parse_settings(operator, settings)), compiled=True)
    return None if route.is_kernel else route.name


@pytest.mark.parametrize(
    ("name", "dtype", "x", "table", "on_a2"),
    [
        ("dx", "float32", (2, 32, 128, 128), (2, 1, 1, 128), None),
        ("dx", "float32", (2, 17, 241, 128), (2, 1, 1, 128), "tables repeated"),
        ("dx", "float32", (None, 17, 241, 128), (None, 1, 1, 128), "tables expanded"),
        ("dx", "bfloat16", (2, 64, 128, 128), (2, 1, 1, 128), None),
        ("dx", "bfloat16", (2, 65, 128, 128), (2, 1, 1, 128), "tables repeated"),
        ("dx", "float32", (2, 33, 256, 96), (2, 1, 1, 96), None),
        ("dx", "float32", (2, 631, 832), (2, 1, 832), None),
        ("dx", "float32", (2, 632, 832), (2, 1, 832), "tables expanded"),
        ("dx", "float32", (33, 128, 512, 128), (1, 1, 512, 128), None),
        ("all", "float32", (1, 2, 631, 832), (1, 2, 1, 832), None),
        ("all", "float32", (1, 2, 632, 832), (1, 2, 1, 832), "composed"),
        ("y", "float32", (2, 17, 241, 128), (2, 1, 1, 128), None),
    ],
)
def test_ropes_backward_stride(name, dtype, x, table, on_a2):
    operator = "rotary_position_embedding" + ("" if name == "y" else "_grad")
    shapes = (x, table, table, *{"y": [], "dx": [None], "all": [x]}[name])
    assert detour(operator, dtype, shapes, (0,)) == (on_a2 if this_target().chip != "950" else None)


@pytest.mark.parametrize(
    ("tokens", "block", "heads", "head", "fits"),
    [
        (16, 16, 15, 48, True),
        (16, 16, 16, 48, False),
        (64, 32, 8, 32, False),
        (128, 128, 128, 64, True),
        (2**17, 16, 128, 256, True),
        (2**17 + 16, 16, 128, 256, False),
    ],
)
def test_nsas_backward_counters(tokens, block, heads, head, fits):
    shapes = ((tokens - block) // 16 + 1, heads, head), (tokens, heads, head), (block, heads)
    settings = block, 16, (tokens,), 0, "TND"
    found = (
        detour("nsa_compress", "float16", shapes[1:], settings),
        detour("nsa_compress_grad", "float16", shapes, settings),
    )
    on_a2 = None, None if fits else "gathered past a counter"
    assert found == (on_a2 if this_target().chip == "910B" else ("gathered and summed",) * 2)
