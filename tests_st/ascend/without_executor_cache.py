"""Runs every operator with MindSpore's cache of executors turned off, which sends each launch to CANN's hash cache."""

import json

import mindspore as ms
import numpy as np
from mindspore import mint

from ms_ops.nn import MoeDispatcher
from ms_ops.ops.moe.cases import Routing
from ms_ops.ops.moe_top_k.cases import routed
from ms_ops.ops.nsa.cases import Packing
from ms_ops.ops.rope.cases import forward
from tests_st.ascend_sim.calls import recording
from tests_st.cases import BY_NAME, OPERATORS
from tests_st.harness.jobs import Gradient, calls
from tests_st.harness.running import check
from tests_st.models import rotary

_RANDOM = np.random.default_rng(0)


def check_a_boolean_map():
    """Each token has two rows with weights of 1/4, so the result is half of it."""
    dispatcher, routing = MoeDispatcher(3), ms.Tensor([[True, False, True], [False, True, True]])

    def round_trip(tokens, probs):
        rows, _, way_back = dispatcher.dispatch(tokens, routing)
        return dispatcher.combine(rows, way_back, probs)

    tokens = _RANDOM.standard_normal((2, 4)).astype(np.float32)
    output, gradients_of = ms.vjp(round_trip, ms.Tensor(tokens), ms.Tensor(np.full((2, 3), 0.25, np.float32)))
    np.testing.assert_array_equal(output.asnumpy(), tokens / 2)
    np.testing.assert_array_equal(gradients_of(output)[0].asnumpy(), tokens / 4)


if __name__ == "__main__":
    ms.set_device("Ascend")
    ms.device_context.ascend.op_tuning.aclnn_cache(cache_queue_length=0)
    bound = [each for each in OPERATORS if each.aclnn]
    jobs = [job for each in bound for job in calls(each, [each.typical], each.dtypes[:1])]
    # The typical calls of these take detours.
    jobs += calls(BY_NAME["moe_token_unpermute_grad"], [Routing(4, 2, 3).unpermute_grad()], ["float32"])
    packing = Packing((16,))
    jobs += calls(BY_NAME["nsa_compress"], [packing.forward()], ["float16"])
    jobs += calls(BY_NAME["nsa_compress_grad"], [packing.backward()], ["float16"])
    jobs += calls(BY_NAME["rotary_position_embedding"], [forward((3, 2, 64), (3, 1, 64), mode=3)], ["float16"])
    jobs += calls(rotary.APPLY, [rotary.sample("TND", (3, 4), mode="interleave", table_dtype="float32")], ["float16"])
    # Only their gradients, or inner operators, reach the other functions.
    for name, samples in {"swiglu": [], "rms_norm": [], "moe_top_k": [routed(4, 6, 2)]}.items():
        jobs += map(Gradient, calls(BY_NAME[name], [BY_NAME[name].typical, *samples], ["float32"]))
    with recording() as launches:
        for _ in range(3):
            check(jobs)
            check_a_boolean_map()
            mint.neg(ms.Tensor([1.0]))
        for _ in range(2):
            check(jobs, "jit")
    hashed = {each.function for each in launches if each.recorded or each.replayed}
    print(json.dumps({"launched": sorted({each.function for each in launches}), "hashed": sorted(hashed)}))
