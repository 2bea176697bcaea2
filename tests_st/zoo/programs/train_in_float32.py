"""examples/train_zoo.py, without the one rounding that no setting of mindformers turns off.

Its attention casts float32 queries, keys and values to float16. Here that module's name for float16 means float32.
"""

import contextlib
import os
import sys
import tempfile
from types import ModuleType

import mindspore as ms

from examples import train_zoo


@contextlib.contextmanager
def attention_in_float32():
    with tempfile.TemporaryDirectory() as logs:
        os.environ["LOCAL_DEFAULT_PATH"] = logs  # mindformers starts a log as it is imported
        from mindformers.parallel_core.training_graph.transformer import attention

        dtypes = ModuleType("dtypes_of_attention")
        vars(dtypes).update(uint8=ms.uint8, bfloat16=ms.bfloat16, float16=ms.float32)
        sys.modules[dtypes.__name__] = dtypes  # where the graph compiler looks a module up
        attention.mstype = dtypes
        yield


if __name__ == "__main__":
    with attention_in_float32():
        train_zoo.main()
