"""Programs for the simulator's own tests: `through_mindspore.py NAME` runs one and prints its result as JSON."""

import json
import sys

import mindspore as ms
import numpy as np
from mindspore import mint, ops

muls = ops.auto_generate.muls


class Scale(ms.nn.Cell):
    """Calls a function that MindSpore does not name."""

    def __init__(self):
        super().__init__()
        info = ops.CustomRegOp("aclnnScale").input(0, "x").attr("factor", "required", "int").output(0, "y")
        info = info.dtype_format(ops.DataType.F32_Default, ops.DataType.F32_Default).target("Ascend").get_op_info()
        self.scale = ops.Custom("aclnnScale", lambda x, _: x, lambda x, _: x, func_type="aot", reg_info=info)

    @ms.jit
    def construct(self, x):
        return self.scale(x, 3)


@ms.jit
def doubled(x):
    return muls(x, 2.0)


@ms.jit
def enlarged(x):
    return mint.nn.functional.interpolate(x, (3, 3), mode="bicubic") + 1


@ms.jit
def total(a, b):
    return a.sum() + b.sum()


def fusible(x):
    return (x * x + x).exp() * x


def stand_ins(x):
    results = {
        "eager": [muls(x, 2.0), muls(x + 1, 2.0)],
        "graph": [doubled(x), doubled(x + 1)],
        "view": [muls(mint.cat([x, x + 1]).T, 2.0)],
        "shrunk": [mint.nonzero(x)],
        "older": [ops.ReduceMean(True)(x + x + x, 1)],
        "custom": [Scale()(x)],
    }
    return {name: [each.asnumpy().tolist() for each in tensors] for name, tensors in results.items()}


def missing(x):
    garbage = mint.nn.functional.grid_sample(mint.ones((1, 1, 2, 2, 2)), mint.ones((1, 1, 1, 1, 3)))
    mint.index_select(x, 1, garbage.int().reshape(-1))
    for _ in range(2):
        enlarged(mint.ones((1, 1, 2, 2)))
    ops.Lgamma()(x)
    ms.runtime.synchronize()
    return "the end"


def sink(_):
    def batches(scale):
        columns = np.arange(24, dtype=np.float32).reshape(8, 3) * scale, np.arange(8, dtype=np.int32) * scale
        return ms.dataset.NumpySlicesDataset(columns, ["a", "b"], shuffle=False).batch(2)

    first, second = (ms.data_sink(total, batches(scale)) for scale in (1, -1))
    return [[float(first()), float(second())] for _ in range(6)]


def ge(x):
    return ms.jit(fusible, backend="GE")(x).tolist()


def o1(x):
    return ms.jit(fusible, jit_level="O1")(x).tolist()


if __name__ == "__main__":
    ms.set_device("Ascend")
    print(json.dumps(globals()[sys.argv[1]](ms.Tensor([[1.0, 0.0, 3.0]]))))
