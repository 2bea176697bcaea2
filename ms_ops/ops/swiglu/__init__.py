"""SwiGLU, optionally weighted by the router's probs."""

from . import ascend as ascend
from .operators import Swiglu as Swiglu
from .operators import swiglu as swiglu
