"""The part of an output on which the contenders are compared."""

import numpy as np

SAMPLE_SIZE = 100_000


def sample(output: np.ndarray) -> np.ndarray:
    """Evenly spaced elements. The stride is odd, so that it visits every column of a power-of-two width."""
    picked = output.ravel()[:: output.size // SAMPLE_SIZE | 1]
    return picked.astype(np.int64 if np.issubdtype(picked.dtype, np.integer) else np.float64)
