"""Rotary position embedding."""

from . import ascend as ascend
from .operators import RotaryPositionEmbedding as RotaryPositionEmbedding
from .operators import rotary_position_embedding as rotary_position_embedding
from .operators import rotary_position_embedding_grad as rotary_position_embedding_grad
