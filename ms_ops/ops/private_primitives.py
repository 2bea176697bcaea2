"""Primitives of MindSpore that its public API lacks, or offers only in a form that we cannot use."""

from mindspore import Tensor, ops
from mindspore.graph.jit_context import jit_context
from mindspore.ops.auto_generate import gen_ops_prim
from mindspore.ops.operations._sequence_ops import TensorToTuple, TupleToTensor

tensor_to_tuple, tuple_to_tensor = TensorToTuple(), TupleToTensor()
inplace_copy = gen_ops_prim.InplaceCopy()
index_add = gen_ops_prim.IndexAddExt()  # `mint.index_add` writes in place, which a graph cannot differentiate twice
split_into_copies = gen_ops_prim.SplitWithSize()  # `mint.split` gives views, which a Morph and a bprop cannot hold


def is_view(tensor: Tensor) -> bool:
    """Whether it is a part of another tensor's memory, or has it in another order."""
    return tensor._need_contiguous() or tensor.untyped_storage().size() > tensor.nbytes


@ops.constexpr(reuse_result=False)
def is_traced() -> bool:
    """Whether the graph is compiled for `jit(capture_mode="trace")`."""
    return jit_context() is not None
