"""What a family of operators hands to the contenders. Its `cases.py` makes them."""

from ms_ops.testing.cases import ITEM_BYTES, Function
from ms_ops.testing.cases import Benchmark as Case

__all__ = ["Case", "Function", "ITEM_BYTES"]
