"""A trace of an operator that has a kernel and no backward function. A program under `python -m` cannot be traced."""

from tests_st.harness.launching import assert_succeeded, python

PROGRAM = """
import mindspore as ms
from ms_ops import library

@library.operator("mine::copy", "x[...] -> y[...]")
def copy(x: ms.Tensor) -> ms.Tensor:
    return x * 1

copy.cpu_kernel(None, "tensor_move")
inner = copy.local()

@library.operator("mine::doubled", "x[...] -> y[...]")
def doubled(x: ms.Tensor) -> ms.Tensor:
    return inner(x) * 2

def loss(x):
    return ((copy(x * 2) + doubled(x)) * x).sum()

for mode in ("ast", "trace"):  # The trace must not take over the plans of the first graph.
    print(mode, ms.grad(ms.jit(loss, capture_mode=mode))(ms.Tensor([1.0, 2.0])).asnumpy().tolist())
"""


def test_the_gradient_is_that_of_the_body(tmp_path):
    (tmp_path / "traced.py").write_text(PROGRAM)
    run = python(tmp_path / "traced.py", cwd=tmp_path)
    assert_succeeded(run)
    assert run.stdout.splitlines()[-2:] == ["ast [8.0, 16.0]", "trace [8.0, 16.0]"]
