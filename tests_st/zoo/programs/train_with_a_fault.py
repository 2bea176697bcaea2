"""The control: train_in_float32.py with an adapter whose forward pass is right, but whose router learns nothing."""

from mindspore import ops

import ms_ops
from examples import train_zoo
from tests_st.zoo.programs.train_in_float32 import attention_in_float32


def unpermute_without_a_gradient_for_probs(rows, order, probs):
    return ms_ops.moe_token_unpermute(rows, order, ops.stop_gradient(probs))


if __name__ == "__main__":
    with attention_in_float32():
        from ms_ops.adapters.mindformers import moe

        moe.moe_token_unpermute = unpermute_without_a_gradient_for_probs
        train_zoo.main()
