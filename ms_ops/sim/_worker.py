"""The process that runs one rank's stand-ins. custom_kernels/sim/worker.cc starts it, and is the other end."""

import json
import mmap
import os
import select
import signal
import socket
import sys
import threading
import traceback
from typing import Any

import numpy as np

from ._arguments import Arguments
from ._stand_in import StandIn, load

_SOCKET, _MEMORY = 3, 4


def _end_with_the_rank() -> None:
    # Not by a parent-death signal, which comes when the thread that started this process ends.
    poll = select.poll()
    poll.register(_SOCKET, select.POLLRDHUP)
    poll.poll()
    os._exit(0)


def _run(stand_in: StandIn, memory: mmap.mmap, encoded: list[Any]) -> str:
    arguments = Arguments(memory)
    values = [arguments.decode(kind, value) for kind, value in zip(stand_in.prototype.kinds, encoded, strict=True)]
    try:
        with np.errstate(all="ignore"):  # A card overflows in silence too.
            result = stand_in.function(*values)
        # Returning an output that was written, as `np.add(x, y, out=z)` does, is harmless.
        if isinstance(result, np.ndarray | np.generic) and not any(result is value for value in values):
            raise TypeError("it returned an array. Write the result into the output instead: out[...] = result")
    except (Exception, SystemExit) as error:
        given = ", ".join(f"{n}={_describe(v)}" for n, v in zip(stand_in.prototype.names, values, strict=True))
        frames = "".join(traceback.format_tb(error.__traceback__)[1:])
        return f"!its stand-in failed with {type(error).__name__}: {error}\n{frames}  The arguments were: {given}"
    finally:
        sys.stdout.flush()
    return "." + "\n".join(" ".join(map(str, numbers)) for numbers in arguments.finish())


def _describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return f"[{', '.join(map(_describe, value))}]" if isinstance(value, list) else repr(value)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the launcher.
    threading.Thread(target=_end_with_the_rank, daemon=True).start()
    rank = socket.socket(fileno=_SOCKET)
    stand_ins = load(json.loads(os.environ["ASCEND_SIM_STAND_INS"]))
    memory = None
    for request in rank.makefile("rb"):
        function, size, encoded = json.loads(request)
        if memory is None or len(memory) != size:
            memory = mmap.mmap(_MEMORY, size)
        reply = _run(stand_ins[function], memory, encoded)
        rank.sendall(reply.replace("\0", " ").encode(errors="replace") + b"\0")


if __name__ == "__main__":
    main()
