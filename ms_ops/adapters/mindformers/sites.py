"""What is replaced in mindformers."""

from mindformers.core import clip_grad
from mindformers.modules.transformer import moev3

from ...ops.add_n import add_n
from ...ops.moe.operators import moe_token_permute, moe_token_unpermute
from .moe import TokenDispatcher
from .rope import LlamaRotary, TrainingGraphRotary
from .router import Router
from .swaps import ClassSwap, NameSwap, Swap

_MOE = "moe_token_permute, moe_token_unpermute"
# By the flag of `enable`.
SWAPS: dict[str, Swap] = {
    "llama_rope": ClassSwap(LlamaRotary, "rotary_position_embedding"),
    "rope": ClassSwap(TrainingGraphRotary, "rotary_position_embedding"),
    "dispatcher": ClassSwap(TokenDispatcher, _MOE),
    "router": ClassSwap(Router, "moe_top_k"),
    "legacy_moe": NameSwap(
        moev3, "ops", _MOE, moe_token_permute=moe_token_permute, moe_token_unpermute=moe_token_unpermute
    ),
    "add_n": NameSwap(clip_grad, "F", "add_n", addn=add_n),
}
