"""mindformers' two RoPE Cells. Each keeps the constructor and the results of the unfused original."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from mindformers.modules import layers
from mindformers.parallel_core.training_graph.base_models.common.embeddings import rope_utils
from mindformers.parallel_core.training_graph.device_matrix import layout
from mindspore import Layout, Tensor, nn, ops

from ...ops.rope import RotaryPositionEmbedding

_HALF, _INTERLEAVE, _INTERLEAVE_HALF = range(3)


@functools.cache
def _warn_of_scaled_angles() -> None:
    warnings.warn(
        "mindformers multiplies the rotary angles by YaRN's mscale, where the paper and transformers multiply cos and "
        "sin. ms_ops does as mindformers does, because its models were trained that way.",
        stacklevel=1,
    )


@ops.constexpr(reuse_result=False)
def _noted(mscale: float) -> float:
    if mscale != 1:
        _warn_of_scaled_angles()
    return mscale


class _Rope(nn.Cell):
    """Stands where mindformers expects MindSpore's primitive, whose mode is an argument of the call."""

    def __init__(self) -> None:
        super().__init__()
        self.by_mode = nn.CellList(
            [RotaryPositionEmbedding(mode) for mode in ("half", "interleave", "interleave-half")]
        )

    def construct(self, x: Tensor, cos: Tensor, sin: Tensor, mode: int) -> Tensor:
        return self.by_mode[mode](x, cos, sin)

    def shard(self, in_strategy: Any, out_strategy: Any = None) -> _Rope:
        # The tables follow x. mindformers never splits their batch axis, which is wrong once each sample has its own.
        for cell in self.by_mode:
            cell.shard(in_strategy[:1], out_strategy)
        return self

    def add_prim_attr(self, name: str, value: Any) -> _Rope:
        if (name, value) != ("self_define_shard", True):  # which ms_ops sets by itself
            raise ValueError(f"ms_ops' RoPE takes only the attribute self_define_shard=True, got {name}={value!r}")
        return self


class TrainingGraphRotary(rope_utils.ApplyRotaryPosEmb):
    """For Qwen3, DeepSeek-V3 and the other models of `parallel_core.training_graph`. The layout is SBND."""

    def __init__(self, config: Any, for_k_pos_emb: bool = False) -> None:
        super().__init__(config, for_k_pos_emb)
        self._take_over()

    def _take_over(self) -> None:
        """The base constructor may or may not shard, so this runs at whichever comes first."""
        if not isinstance(getattr(self, "rope", None), _Rope):
            if hasattr(self, "rope"):
                del self.rope
            self.rope: _Rope = _Rope()
            self.apply_rope_fusion = True

    def shard(self, config: Any) -> None:
        self._take_over()
        super().shard(config)
        if self.for_k_pos_emb:  # a single head, which mindformers' fused branch would split
            self.rope.shard((layout("cp", "dp", "None", "None"),))

    def sharding_propagation(self, config: Any) -> None:
        self._take_over()
        super().sharding_propagation(config)
        head_parts = 1 if self.for_k_pos_emb else config.tensor_model_parallel_size or 1
        self.rope.shard(((1, config.data_parallel_size or 1, head_parts, 1),))

    def construct(
        self, t: Tensor, freqs: tuple[Any, ...], rotary_interleaved: bool = False, multi_latent_attention: bool = False
    ) -> Tensor:
        angles = self.mul_mscale(freqs[0], _noted(freqs[1]))
        cos, sin = self.cast(self.cos(angles), self.rotary_dtype), self.cast(self.sin(angles), self.rotary_dtype)
        width = angles.shape[-1]
        is_partial = width != t.shape[-1]
        x = self._channels(t, 0, width, 1) if is_partial else t

        mode = _INTERLEAVE if rotary_interleaved else _INTERLEAVE_HALF if multi_latent_attention else _HALF
        if rotary_interleaved and multi_latent_attention:  # no mode both separates the pairs and then interleaves
            x = self.cat((self._channels(x, 0, width, 2), self._channels(x, 1, width, 2)))
        rotated = self.cast(self.rope(self.cast(x, self.rotary_dtype), cos, sin, mode), t.dtype)
        return self.cat((rotated, self._channels(t, width, t.shape[-1], 1))) if is_partial else rotated

    def _channels(self, x: Tensor, start: int, end: int, step: int) -> Tensor:
        return self.slice(x, (0, 0, 0, start), x.shape[:3] + (end,), (1, 1, 1, step))


class LlamaRotary(layers.RotaryEmbedding):
    """For Llama and the models built from its layers. The layout is BNSD."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rope = RotaryPositionEmbedding("half")

    def shard(self, parallel_config: Any) -> None:
        dp, mp, cp = parallel_config.data_parallel, parallel_config.model_parallel, parallel_config.context_parallel
        if self.use_3d_tensor_parallel:
            mesh = Layout((dp, cp, self.tp_z, self.tp_x, self.tp_y), ("dp", "cp", "z", "x", "y"))
            self.rope.shard((mesh("dp", "y", ("cp", "z", "x"), "None"),))
        elif cp > 1:
            self.rope.shard((Layout((dp, cp, mp), ("dp", "cp", "mp"))("dp", "mp", "cp", "None"),))
        else:
            self.rope.shard(((dp, mp, 1, 1),))

    def construct(self, xq: Tensor, xk: Tensor, freqs_cis: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        cos, sin = self._table(freqs_cis[0]), self._table(freqs_cis[1])
        q, k = self.rope(self.cast(xq, self.dtype), cos, sin), self.rope(self.cast(xk, self.dtype), cos, sin)
        return self.cast(q, xq.dtype), self.cast(k, xq.dtype)

    def _table(self, table: Tensor) -> Tensor:
        if table.ndim < 4:
            table = ops.reshape(table, (1,) * (4 - table.ndim) + table.shape)
        return self.cast(table, self.dtype)
