"""How the model is split over the cards. A strategy gives, for each input, the number of parts along each axis."""

from functools import partial

from .config import Config
from .experts import RoutedExperts
from .layers import Attention, FeedForward
from .model import Block, Loss, Transformer
from .operators import Operators


def build(config: Config, operators: Operators, on_cards: bool) -> Loss:
    """A new model inside its loss. It computes the same on the config's cards as in one process."""
    data = config.parallel.data * config.expert_parts
    routed = partial(RoutedExperts, groups=data, on_cards=on_cards)
    loss = Loss(Transformer(config.model, config.training.batch, operators, config.training.seed, routed))
    if on_cards:
        _shard_ends(loss, data)
        for block in loss.model.blocks:
            _shard_block(block, data, config.expert_parts, config.parallel.tensor)
    return loss


def _shard_ends(loss: Loss, data: int) -> None:
    model, tokens = loss.model, (data, 1)
    model.embed.gather.shard(((1, 1), (data,)))
    loss.one_hot.one_hot.shard((tokens, (), ()))
    model.head.matmul.shard((tokens, (1, 1)))
    model.norm.rms_norm.shard((tokens,))
    loss.cross_entropy.shard((tokens, tokens))
    loss.sum.shard(((data,),))
    loss.join.shard(((1,), (1,)))


def _shard_block(block: Block, data: int, expert: int, tensor: int) -> None:
    tokens = (data, 1)
    for norm in (block.attention_norm, block.expert_norm):
        norm.rms_norm.shard((tokens,))
    _shard_attention(block.attention, data, tensor)
    block.add.shard((tokens, tokens))
    _shard_routed(block.routed, data, expert, tensor)
    _shard_feed_forward(block.shared, data, tensor)
    block.add_n.shard((tokens, tokens, tokens))


def _shard_attention(attention: Attention, data: int, tensor: int) -> None:
    heads = (data, tensor, 1, 1)
    for linear in (attention.query, attention.key, attention.value):
        linear.matmul.shard(((data, 1), (1, tensor)))
    attention.heads_first.shard(((data, 1, tensor, 1),))
    attention.rope.shard((heads,))
    attention.match.shard((heads, heads))
    attention.mask.shard((heads, (1, 1, 1, 1)))
    attention.softmax.shard((heads,))
    attention.mix.shard((heads, heads))
    attention.heads_last.shard((heads,))
    attention.output.matmul.shard(((data, tensor), (tensor, 1)))


def _shard_feed_forward(network: FeedForward, data: int, tensor: int) -> None:
    network.up.matmul.shard(((data, 1), (1, tensor)))
    network.relu.shard(((data, tensor),))
    network.down.matmul.shard(((data, tensor), (tensor, 1)))


def _shard_routed(routed: RoutedExperts, data: int, expert: int, tensor: int) -> None:
    tokens, balance = (data, 1), routed.balance_loss
    routed.router.matmul.shard((tokens, (1, 1)))
    routed.top_k.shard((tokens,))
    routed.experts.shard((tokens, tokens, tokens, (expert, 1, 1, tensor)))
    balance.one_hot.one_hot.shard((tokens, (), ()))
    for total in (balance.sum_choices, balance.sum_scores):
        total.shard((tokens,))
    balance.multiply.shard(((1,), (1,)))
    balance.sum.shard(((1,),))
