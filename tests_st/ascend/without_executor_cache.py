"""Runs every operator with MindSpore's cache of executors turned off, which sends each launch to CANN's hash cache."""

import json

import mindspore as ms
from mindspore import mint

from ms_ops.ops.moe.cases import Routing
from ms_ops.ops.nsa.cases import Packing
from tests_st.ascend_sim.calls import recording
from tests_st.cases import BY_NAME, OPERATORS
from tests_st.harness.jobs import calls
from tests_st.harness.running import check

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
    with recording() as launches:
        for _ in range(3):
            check(jobs)
            mint.neg(ms.Tensor([1.0]))
        for _ in range(2):
            check(jobs, "jit")
    hashed = {each.function for each in launches if each.recorded or each.replayed}
    print(json.dumps({"launched": sorted({each.function for each in launches}), "hashed": sorted(hashed)}))
