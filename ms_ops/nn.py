"""The operators as Cells. Settings go to the constructor and tensors to the call."""

from .blocks.dispatcher import MoeDispatcher as MoeDispatcher
from .blocks.experts import MoeExperts as MoeExperts
from .blocks.rotary import ApplyRotary as ApplyRotary
from .ops.add_n import AddN as AddN
from .ops.copies import Assign as Assign
from .ops.copies import TensorMove as TensorMove
from .ops.grouped_matmul import GroupedMatmul as GroupedMatmul
from .ops.in_training_reduce import INTrainingReduceV2 as INTrainingReduceV2
from .ops.l2_normalize import L2Normalize as L2Normalize
from .ops.moe.operators import MoeTokenPermute as MoeTokenPermute
from .ops.moe.operators import MoeTokenUnpermute as MoeTokenUnpermute
from .ops.moe_top_k import MoeTopK as MoeTopK
from .ops.nsa import NsaCompress as NsaCompress
from .ops.rms_norm import RmsNorm as RmsNorm
from .ops.rope import RotaryPositionEmbedding as RotaryPositionEmbedding
from .ops.swiglu import Swiglu as Swiglu
