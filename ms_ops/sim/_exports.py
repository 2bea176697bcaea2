"""Changes which functions the simulator's library exports, so that a new one needs no compiler.

The library has spare pairs of functions, the slots, under long names. A copy of it gets other names written over those,
and a new hash table, by which alone the dynamic loader finds a symbol.
"""

import struct
from collections.abc import Collection, Sequence

_SHT_HASH = 5
_SECTION = struct.Struct("=IIQQQQIIQQ")
_SYMBOL_BYTES = 24
_PHASES = {"Plan": "GetWorkspaceSize", "Launch": ""}


def rewritten(library: bytes, slots: Sequence[str], hidden: Collection[str]) -> bytearray:
    """Slot n becomes the aclnn function `slots[n]`. The library's own functions in `hidden` can no longer be found."""
    image = bytearray(library)
    table, symbols, strings = _offsets(image)
    bucket_count, symbol_count = struct.unpack_from("=II", image, table)
    new_names = {
        f"AscendSimSlot{slot}{phase}": function + suffix
        for slot, function in enumerate(slots)
        for phase, suffix in _PHASES.items()
    }
    left_out = {function + suffix for function in hidden for suffix in _PHASES.values()}
    buckets, chains = [0] * bucket_count, [0] * symbol_count
    for index in range(1, symbol_count):
        start = strings + struct.unpack_from("=I", image, symbols + index * _SYMBOL_BYTES)[0]
        name = image[start : image.index(0, start)].decode()
        if new_name := new_names.pop(name.rstrip("_"), None):
            if len(new_name) > len(name):
                raise ValueError(f"the name {new_name} is longer than {len(name)} characters")
            image[start : start + len(name)] = new_name.encode().ljust(len(name), b"\0")
            name = new_name
        elif name in left_out or name.startswith("AscendSimSlot"):
            continue
        bucket = _hash(name) % bucket_count
        chains[index], buckets[bucket] = buckets[bucket], index
    if new_names:
        raise ValueError(f"there are {len(new_names) // len(_PHASES)} stand-ins more than the simulator has room for")
    struct.pack_into(f"={bucket_count + symbol_count}I", image, table + 8, *buckets, *chains)
    return image


def _offsets(image: bytearray) -> tuple[int, int, int]:
    """Of a 64-bit ELF file's hash table, the symbols that it links to, and their names."""
    (first,), (count,) = struct.unpack_from("=Q", image, 0x28), struct.unpack_from("=H", image, 0x3C)
    sections = [_SECTION.unpack_from(image, first + index * _SECTION.size) for index in range(count)]
    for _, kind, _, _, offset, _, link, *_ in sections:
        if kind == _SHT_HASH:
            symbols = sections[link]
            return offset, symbols[4], sections[symbols[6]][4]
    raise ValueError("the simulator's library was not linked with --hash-style=sysv")


def _hash(name: str) -> int:
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ value >> 24 & 0xF0) & 0x0FFFFFFF
    return value
