"""From an operator's rule to layouts and shards."""

from ._layouts import LayoutPlan as LayoutPlan
from ._layouts import infer_layout as infer_layout
from ._shards import gather_shards as gather_shards
from ._shards import local_shard as local_shard
