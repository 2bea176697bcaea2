"""The operators as Cells. Settings go to the constructor and tensors to the call."""

from .ops.add_n import AddN as AddN
from .ops.moe.cells import MoeTokenPermute as MoeTokenPermute
from .ops.moe.cells import MoeTokenUnpermute as MoeTokenUnpermute
from .ops.rope.functions import RotaryPositionEmbedding as RotaryPositionEmbedding
