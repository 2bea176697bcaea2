"""The table's columns. To add one, write a `Contender` and name it here."""

from functools import partial

from . import compiled, memory_copy, pytorch
from .entry import Contender

CONTENDERS: dict[str, Contender] = {
    "ours": compiled.ours,
    "builtins": compiled.builtins,
    "builtins-fp32": compiled.builtins_through_float32,
    "torch": partial(pytorch.entries, compiled=False),
    "torch.compile": partial(pytorch.entries, compiled=True),
    "copy": memory_copy.compiled_copies,
    "read": memory_copy.compiled_read,
    "launch": compiled.launch,
    "bare": memory_copy.bare_copies,
}
