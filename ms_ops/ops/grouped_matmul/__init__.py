"""One matrix product for each group of rows, as the experts of a mixture need."""

from . import ascend as ascend
from .operators import GroupedMatmul as GroupedMatmul
from .operators import grouped_matmul as grouped_matmul
from .operators import grouped_matmul_input_grad as grouped_matmul_input_grad
from .operators import grouped_matmul_weight_grad as grouped_matmul_weight_grad
