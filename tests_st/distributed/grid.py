"""Which part of a tensor is on which rank, worked out without ms_ops."""

import math

import mindspore as ms
import numpy as np
import yaml

from tests_st.harness.launching import ROOT


class Grid:
    """A mesh. A `split` has, for each axis of a tensor, the tuple of mesh axes that cut it, outermost first."""

    def __init__(self, **sizes):
        self.sizes = sizes
        self.cards = self.parts(sizes)

    def parts(self, axes):
        return math.prod(self.sizes[axis] for axis in axes)

    def part(self, rank, axes):
        place = dict(zip(self.sizes, np.unravel_index(rank, tuple(self.sizes.values())), strict=True))
        return int(np.ravel_multi_index([place[a] for a in axes], [self.sizes[a] for a in axes])) if axes else 0

    def others(self, split):
        return [axis for axis in self.sizes if not any(axis in axes for axes in split)]

    def peers(self, rank, axes):
        fixed = self.others([axes])
        return tuple(each for each in range(self.cards) if self.part(each, fixed) == self.part(rank, fixed))

    def cut(self, array, split, rank):
        assert array.ndim == len(split)
        for axis, axes in enumerate(split):
            array = np.split(array, self.parts(axes), axis)[self.part(rank, axes)]
        return array

    def layout(self, split):
        entries = (axes[0] if len(axes) == 1 else tuple(axes) or "None" for axes in split)
        return ms.Layout(tuple(self.sizes.values()), tuple(self.sizes))(*entries)

    def counts(self, split):
        return tuple(map(self.parts, split))


MESHES = {name: Grid(**sizes) for name, sizes in yaml.safe_load((ROOT / "configs/meshes.yaml").read_bytes()).items()}
