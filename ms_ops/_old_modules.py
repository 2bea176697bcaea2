"""A pickle names the module of each Cell and function. These are the names of version 1 that have since changed."""

import sys
from types import ModuleType

from .blocks import dispatcher, positions, rotary
from .blocks import stored_dispatcher as stored_dispatcher
from .ops import nsa, rope
from .ops.moe import operators, with_ep

_MOVED_TO = {
    "moe.cells": [operators],
    "moe.dispatcher": [dispatcher],
    "moe.functions": [operators, with_ep],
    "nsa.functions": [nsa],
    "rope.apply": [rotary],
    "rope.functions": [rope],
    "rope.positions": [positions],
}

for _old, _homes in _MOVED_TO.items():
    _module = ModuleType(f"{__package__}.ops.{_old}")
    vars(_module).update({name: each for home in _homes for name, each in vars(home).items() if callable(each)})
    sys.modules[_module.__name__] = _module
