"""A simulator of CANN, on which MindSpore's unmodified Ascend back end runs with no card.

    python -m ms_ops.sim --cards N script.py [args]

That command and `stand_in` are public. The simulator shares no code with the rest of ms_ops, which it judges.
"""

from ._stand_in import stand_in

__all__ = ["stand_in"]
