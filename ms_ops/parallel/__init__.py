"""From an operator's dimension rule to layouts and collectives. The names below are public; the modules are not."""

from .eager import gather_shards as gather_shards
from .eager import local_shard as local_shard
from .report import LayoutPlan as LayoutPlan
from .report import infer_layout as infer_layout
