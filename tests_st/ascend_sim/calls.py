"""Reads the simulator's call log. Inside the simulator, it also records calls and makes them fail."""

import contextlib
import ctypes
import functools
import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Call:
    """One launch.

    Attributes:
        function: The C function, such as "aclnnAddN" or "HcclAllReduce". An operator of the older interface is
            "aclop" and its name; its arguments are "inputs", "outputs" and its attributes.
        arguments: By C parameter name. A tensor is a dict of "dtype", "shape" and "strides"; a null pointer is None.
        cached: Whether the executor had been launched before.
        recorded: Whether the launch went into CANN's hash cache.
        replayed: Whether it came out of that cache.
        indices: The tensor indices whose addresses were set for this launch, in the order of setting.
        group: The world ranks in a collective.
        bytes: A collective's `count` argument in bytes: one rank's block, for those that gather or scatter.
    """

    function: str
    arguments: dict[str, Any]
    cached: bool = False
    indices: list[int] = field(default_factory=list)
    group: list[int] | None = None
    bytes: int | None = None
    recorded: bool = False
    replayed: bool = False


def log_file(directory: Path | str, rank: int) -> Path:
    """The file that `--log directory` gives a rank."""
    return Path(directory) / f"rank_{rank}.jsonl"


def read(directory: Path | str, rank: int = 0) -> list[Call]:
    """The calls of one rank of a run with `--log directory`."""
    return _parse(log_file(directory, rank))


def simulated() -> bool:
    """Whether this process runs inside the simulator."""
    return "ASCEND_SIM_SOC" in os.environ


@contextlib.contextmanager
def recording() -> Iterator[list[Call]]:
    """Yields a list that holds the block's calls once the block has ended. Works with or without `--log`."""
    calls: list[Call] = []
    _synchronize()
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        handle = library().AscendSimOpenLog(os.fsencode(file.name))
        try:
            yield calls
            _synchronize()
        finally:
            library().AscendSimCloseLog(handle)
            calls.extend(_parse(Path(file.name)))


def fail_next(function: str, status: int) -> None:
    """Makes the next call of an operator, such as "aclnnAddN" or "aclopAssign", return `status`.

    The phase that comes first fails: GetWorkspaceSize, or the launch if MindSpore has cached the executor.
    """
    _synchronize()
    library().AscendSimFailNext(function.encode(), status)


@functools.cache
def library() -> ctypes.CDLL:
    """The simulator's shared library."""
    if not simulated():
        raise RuntimeError("this process is not inside the simulator: start it with python -m ms_ops.sim")
    return ctypes.CDLL(os.path.join(os.environ["ASCEND_HOME_PATH"], "lib64", "libascendcl.so"))


def _parse(path: Path) -> list[Call]:
    return [Call(**json.loads(line)) for line in path.read_text().splitlines()]


def _synchronize() -> None:
    # MindSpore launches from a background thread. It is imported late so that reading a log does not need it.
    import mindspore as ms

    ms.runtime.synchronize()
