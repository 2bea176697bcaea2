"""Whether the ranks of a run fit in memory."""

from collections.abc import Iterator
from pathlib import Path

import psutil

GIB = 2**30
_SCHEDULER_GIB = 0.2
# The files that hold a control group's limit and its use, and the counter of its file cache, by version.
_VERSION_2 = "", "memory.max", "memory.current", ("active_file", "inactive_file")
_VERSION_1 = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")


def check(cards: int, rank_gib: float) -> None:
    needed = cards * rank_gib + (_SCHEDULER_GIB if cards > 1 else 0)
    free = min([psutil.virtual_memory().available, *room_in_control_groups()]) / GIB
    if needed > free:
        raise MemoryError(
            f"--cards {cards} needs about {needed:.1f} GiB of memory, and {free:.1f} GiB is available. "
            f"Use fewer cards, or if a rank takes less than {rank_gib:g} GiB, say so with --rank-memory"
        )


def room_in_control_groups(root: Path = Path("/")) -> Iterator[int]:
    """The bytes that are left under each limit on this process, such as a container's."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, use_file, caches = _VERSION_1 if controllers else _VERSION_2
        own = Path(path.lstrip("/"))
        for group in (root / "sys/fs/cgroup" / mount / each for each in (own, *own.parents)):
            try:
                limit, use = (int((group / name).read_text()) for name in (limit_file, use_file))
                counters = dict(row.split() for row in (group / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # The group is not visible from here, or its limit is "max".
                continue
            yield limit - use + sum(int(counters.get(name, 0)) for name in caches)
