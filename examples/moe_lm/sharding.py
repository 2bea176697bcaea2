"""How the model is split over the cards. A strategy gives, for each input, the number of parts along each axis."""

from functools import partial

from mindspore import nn

from .config import Config, ParallelConfig
from .expert_groups import GroupsInTurn, GroupsOnCards
from .layers import Attention, FeedForward
from .model import Block, Loss, Transformer
from .operators import Operators


def build(config: Config, operators: Operators, on_cards: bool) -> Loss:
    """A new model inside its loss. It computes the same on the config's cards as in one process."""
    parallel = config.parallel
    transformer = partial(Transformer, config.model, config.training.batch, operators, config.training.seed)
    if parallel.cards == 1:
        return Loss(transformer())
    loss = Loss(transformer(partial(GroupsOnCards if on_cards else GroupsInTurn, parallel)))
    if on_cards:
        _shard_ends(loss, parallel.data)
        for block in loss.model.blocks:
            _shard_block(block, parallel)
    return loss


def _shard_ends(loss: Loss, data: int) -> None:
    model, tokens = loss.model, (data, 1)
    for encoder in (model.one_hot, loss.one_hot):
        encoder.one_hot.shard((tokens, (), ()))
    for linear in (model.embed, model.head):
        linear.matmul.shard((tokens, (1, 1)))
    _shard_norm(model.norm, data)
    loss.cross_entropy.shard((tokens, tokens))
    loss.sum.shard(((data,),))
    loss.join.shard(((1,), (1,)))


def _shard_norm(norm: nn.LayerNorm, data: int) -> None:
    norm.layer_norm.shard(((data, 1), (1,), (1,)))


def _shard_block(block: Block, parallel: ParallelConfig) -> None:
    tokens = (parallel.data, 1)
    _shard_norm(block.attention_norm, parallel.data)
    _shard_attention(block.attention, parallel.data, parallel.tensor)
    block.add.shard((tokens, tokens))
    _shard_norm(block.expert_norm, parallel.data)
    _shard_routed(block.routed, parallel)
    _shard_feed_forward(block.shared, (parallel.data,), (), parallel.tensor)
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


def _shard_feed_forward(network: FeedForward, rows: tuple[int, ...], stack: tuple[int, ...], tensor: int) -> None:
    network.up.matmul.shard(((*rows, 1), (*stack, 1, tensor)))
    network.relu.shard(((*rows, tensor),))
    network.down.matmul.shard(((*rows, tensor), (*stack, tensor, 1)))


def _shard_routed(routed: GroupsOnCards, parallel: ParallelConfig) -> None:
    tokens, rows = (parallel.data, 1), (parallel.data * parallel.expert, 1)
    routed.router.score.matmul.shard((tokens, (1, 1)))
    routed.dispatcher.shard((tokens, tokens), (rows,))
    _shard_feed_forward(routed.experts, (parallel.data, parallel.expert, 1), (parallel.expert,), parallel.tensor)
    routed.sum.shard((tokens,))
