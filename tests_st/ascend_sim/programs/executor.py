"""Runs a branch in a graph with dynamic shapes, and prints the results and the names of this process's threads."""

import json
from pathlib import Path

import mindspore as ms


class Branch(ms.nn.Cell):
    @ms.jit
    def construct(self, x):
        if x.sum() > 0:
            x = x * 2
        else:
            x = x - 1
        return x + 1


if __name__ == "__main__":
    ms.set_device("Ascend")
    static, dynamic = Branch(), Branch()
    dynamic.set_inputs(ms.Tensor(shape=[None], dtype=ms.float32))
    results = [net(ms.Tensor(x)).asnumpy().tolist() for net in (static, dynamic) for x in ([0.0, 1.0], [-3.0])]
    threads = sorted({path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")})
    print(json.dumps({"results": results, "threads": threads}))
