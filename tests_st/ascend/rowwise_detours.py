"""The calls that need a detour of swiglu or moe_top_k."""

from ms_ops.ops.moe_top_k.cases import routed
from ms_ops.ops.swiglu.cases import weighted
from tests_st.ascend.detour_case import Case
from tests_st.cases import BY_NAME
from tests_st.harness.jobs import Call, Gradient
from tests_st.harness.running import check


class GradientCase(Case):
    def run(self):
        check([Gradient(Call(BY_NAME[self.operator], self.sample.filled(self.dtype)))])


WRONG, TOO_MANY = r"(?s)^AssertionError: .*output 0 of", "over 2048 experts"
CASES = [
    Case("multiplied", "swiglu", weighted(3, 8), WRONG),
    Case("sorted", "moe_top_k", routed(2, 2049, 3), TOO_MANY),
    Case("sorted", "moe_top_k", routed(2, 130, 3, True, groups=65, top_groups=4), TOO_MANY, chip="950"),
    Case("scores gathered", "moe_top_k", routed(3, 8, 2, score="sigmoid", normalize=False), WRONG),
    Case("widened", "moe_top_k", routed(3, 8, 2), "must have the dtype of x", "float16"),
    GradientCase("scattered", "moe_top_k", routed(2, 1, 1, score="sigmoid"), "must have 2 to 2048 experts"),
]
