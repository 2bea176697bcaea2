"""A call that needs a detour."""

from dataclasses import dataclass

import mindspore as ms

from ms_ops.testing.cases import Sample
from tests_st.ascend_sim.calls import recording
from tests_st.cases import BY_NAME
from tests_st.harness.jobs import Call
from tests_st.harness.running import build_dynamic, check, check_results, context_for, feed, read
from tests_st.models.rotary import APPLY

NOT_LAUNCHED = "the cheaper function was not launched"


@dataclass(frozen=True)
class Case:
    detour: str
    operator: str
    sample: Sample
    fails_with: str  # a regular expression for the error output without the detour
    dtype: str = "float32"
    chip: str = "910B"
    dynamic_axis: int | None = None
    # Detours further down that would also rescue the call, at a higher cost.
    stand_ins: tuple[str, ...] = ()
    launches: str = ""  # the function that it is for, if it only saves work

    def __repr__(self):
        return f"{self.operator} on {self.chip}: {self.detour}"

    def run(self):
        with recording() as log:
            self._check([Call((BY_NAME | {APPLY.name: APPLY})[self.operator], self.sample.filled(self.dtype))])
        assert not self.launches or self.launches in [call.function for call in log], NOT_LAUNCHED

    def _check(self, jobs):
        if self.dynamic_axis is None:
            return check(jobs)

        def placeholder(tensor):
            shape = [None if axis == self.dynamic_axis else size for axis, size in enumerate(tensor.shape)]
            return ms.Tensor(shape=shape, dtype=tensor.dtype)

        with context_for("graph"):
            check_results(jobs, read(build_dynamic(jobs, placeholder)(*feed(jobs))))
