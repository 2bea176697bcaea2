"""Mixture-of-experts routing.

T tokens choose K experts each. Slot t * K + k is choice k of token t, and sorting the slots by expert gives the rows.
`sorted_indices[slot]` is that slot's row. Every operator works on one window of the rows: the WithEp forms on
`row_range`, the others on the first rows.
"""

from . import ascend as ascend
from . import gradients as gradients
