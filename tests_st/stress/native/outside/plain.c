/* An outside library in C. */
#include <ms_ops/abi.h>

static int Rank(const MsOpsCall *call) {
  const MsOpsTensor *x = call->inputs[0].tensors, *rank = call->outputs[0].tensors;
  if (rank->dtype != MS_OPS_INT64 || rank->rank != 0) {
    call->set_error(call, "rank must be an int64 scalar");
    return MS_OPS_REFUSED;
  }
  *(int64_t *)rank->data = x->rank;
  return MS_OPS_DONE;
}

MS_OPS_C_KERNEL("rank", "x -> rank", Rank);
