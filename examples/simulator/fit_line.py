"""Fits a line with data parallelism, and calls a custom aclnn function. Nothing here knows of the simulator.

python -m ms_ops.sim --cards 2 --stand-ins examples/simulator/my_stand_ins.py examples/simulator/fit_line.py
"""

import mindspore as ms
import numpy as np
from mindspore import ops
from mindspore.communication import get_group_size, get_rank, init


class Step(ms.nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        info = ops.CustomRegOp("aclnnScaleInputs").input(0, "x").attr("factor", "required", "int").output(0, "y")
        info = info.dtype_format(ops.DataType.F32_Default, ops.DataType.F32_Default).target("Ascend").get_op_info()
        self.scale = ops.Custom("aclnnScaleInputs", lambda x, _: x, lambda x, _: x, func_type="aot", reg_info=info)
        self.all_reduce = ops.AllReduce()
        self.rate = 0.1 / get_group_size()

    def loss(self, slope: ms.Tensor, x: ms.Tensor, y: ms.Tensor) -> ms.Tensor:
        return ((slope * x - y) ** 2).mean()

    @ms.jit
    def construct(self, slope: ms.Tensor, x: ms.Tensor, y: ms.Tensor) -> ms.Tensor:
        gradient = ms.grad(self.loss)(slope, self.scale(x, 2), y)
        return slope - self.rate * self.all_reduce(gradient)


def main() -> None:
    ms.set_device("Ascend")
    init()
    x = np.random.default_rng(get_rank()).standard_normal(64, np.float32)
    step, slope = Step(), ms.Tensor([0.0])
    for _ in range(20):
        slope = step(slope, ms.Tensor(x), ms.Tensor(6 * x))
    print(f"slope {slope.item():.3f}")  # 3, as the inputs are doubled.


if __name__ == "__main__":
    main()
