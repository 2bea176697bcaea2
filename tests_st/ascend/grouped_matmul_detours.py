from ms_ops.ops.grouped_matmul.cases import grouped
from tests_st.ascend.detour_case import Case

MANY_GROUPS = grouped([2, *[0] * 600, 1, *[0] * 422, 3], 2, 3, spare=1)
CASES = [
    Case("half the groups at a time", "grouped_matmul", MANY_GROUPS, "more than 1024 groups"),
    Case("half the width at a time", "grouped_matmul", grouped([1, 2], 2, 65536), "more than 65535 elements"),
]
