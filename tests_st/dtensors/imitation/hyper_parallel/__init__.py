"""As much of HyperParallel's interface as the adapter uses. Nothing here communicates, so ranks can take turns."""

from dataclasses import dataclass

import mindspore as ms
import numpy as np


@dataclass(frozen=True)
class DeviceMesh:
    mesh_shape: tuple
    mesh_dim_names: tuple
    rank: int

    @property
    def rank_list(self):
        return tuple(range(np.prod(self.mesh_shape)))


class DTensor(ms.Tensor):
    @classmethod
    def from_local(cls, shard, device_mesh, placements):
        tensor = ms.Tensor._make_subclass(cls, shard)
        tensor._shard, tensor.device_mesh, tensor.placements = shard, device_mesh, tuple(placements)
        return tensor

    def to_local(self):
        return self._shard
