"""The compression of Native Sparse Attention."""

from . import ascend as ascend
from .operators import NsaCompress as NsaCompress
from .operators import nsa_compress as nsa_compress
from .operators import nsa_compress_grad as nsa_compress_grad
