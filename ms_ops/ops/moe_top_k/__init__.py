"""The router of a mixture of experts."""

from . import ascend as ascend
from .operators import MoeTopK as MoeTopK
from .operators import moe_top_k as moe_top_k
