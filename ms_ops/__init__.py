"""Fused, checked and shardable operators for training large models with MindSpore, and a library to declare more.

The public API is what this module, `nn`, `parallel`, `library`, `testing`, `sim` and `adapters` export.
"""

from . import _old_modules as _old_modules
from . import library as library
from . import nn as nn
from . import parallel as parallel
from . import testing as testing
from .blocks.positions import packed_positions as packed_positions
from .blocks.rotary import apply_rotary as apply_rotary
from .ops.add_n import add_n as add_n
from .ops.copies import assign as assign
from .ops.copies import tensor_move as tensor_move
from .ops.grouped_matmul import grouped_matmul as grouped_matmul
from .ops.in_training_reduce import in_training_reduce_v2 as in_training_reduce_v2
from .ops.l2_normalize import l2_normalize as l2_normalize
from .ops.moe.operators import moe_token_permute as moe_token_permute
from .ops.moe.operators import moe_token_permute_grad as moe_token_permute_grad
from .ops.moe.operators import moe_token_unpermute as moe_token_unpermute
from .ops.moe.operators import moe_token_unpermute_grad as moe_token_unpermute_grad
from .ops.moe.with_ep import moe_token_permute_with_ep as moe_token_permute_with_ep
from .ops.moe.with_ep import moe_token_permute_with_ep_grad as moe_token_permute_with_ep_grad
from .ops.moe.with_ep import moe_token_unpermute_with_ep as moe_token_unpermute_with_ep
from .ops.moe.with_ep import moe_token_unpermute_with_ep_grad as moe_token_unpermute_with_ep_grad
from .ops.moe_top_k import moe_top_k as moe_top_k
from .ops.nsa import nsa_compress as nsa_compress
from .ops.nsa import nsa_compress_grad as nsa_compress_grad
from .ops.rms_norm import rms_norm as rms_norm
from .ops.rope import rotary_position_embedding as rotary_position_embedding
from .ops.rope import rotary_position_embedding_grad as rotary_position_embedding_grad
from .ops.swiglu import swiglu as swiglu

__version__ = "0.2.0"
