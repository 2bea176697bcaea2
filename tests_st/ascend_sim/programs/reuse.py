"""Asks for repeatable executors and uses the hash cache, in the steps that MindSpore takes."""

import ctypes as c

from .direct import Executor, Tensor, cann, rows

cann.PTAGetExecCache.restype = c.c_void_p
_NAMES = {}  # CANN tells functions apart by the address of their name.


def repeatable(name, *arguments):
    executor = Executor(name, *arguments)
    assert executor.status == 0, f"{name} was refused with {executor.status}"
    return cann.aclSetAclOpExecutorRepeatable(executor) == 0


def through_the_cache(key, name, *arguments, listed=None, leave_first=False):
    """Launches a call, and says whether it was a hit. The addresses are those of `listed`, or of every tensor."""
    members = [each for argument in arguments for each in (argument if isinstance(argument, list) else [argument])]
    cann.CanUsePTACache(_NAMES.setdefault(name, c.create_string_buffer(name.encode())))
    cann.InitPTACacheThreadLocal()
    for tensor in [each for each in members if isinstance(each, Tensor)] if listed is None else listed:
        cann.AddTensorAddrToCachedList(tensor.address)
    cann.SetPTAHashKey(c.c_uint64(key))
    workspace = c.c_uint64()
    hit = cann.PTAGetExecCache(c.c_uint64(key), c.byref(workspace))
    if leave_first:
        cann.UnInitPTACacheThreadLocal()
    executor = Executor.of_handle(name, hit, workspace) if hit else Executor(name, *arguments)
    cann.UnInitPTACacheThreadLocal()
    assert executor.status == 0 and executor.launch() == 0
    return bool(hit)


def reuse(key, name, *arguments):
    """Whether the call is repeatable, and whether its second launch under one hash is a hit."""
    hits = [through_the_cache(key, name, *arguments) for _ in range(2)]
    assert not hits[0]
    return repeatable(name, *arguments), hits[1]


def small_calls():
    """Valid arguments for each function that ms_ops binds, except the copy."""

    def ones(*shapes, dtype="float32"):
        return [Tensor(shape, 1, dtype) for shape in shapes]

    [x, y, z], order, window = ones(*[[2, 1]] * 3), rows(0, 1), [0, 2]
    rope, nsa = ones(*[[1, 1, 2]] * 7), ones(*[[1, 1, 16], [16, 1, 16], [16, 1]] * 2, dtype="float16")
    chosen, [probs, d_probs], spare = Tensor([2, 1], 1, "bool"), ones([2, 1], [2]), (rows(0, 0), rows(0, 0))
    return {
        "AddN": ([x, y], z),
        "RotaryPositionEmbedding": (*rope[:3], 0, rope[3]),
        "RotaryPositionEmbeddingGrad": (*rope[:4], 0, *rope[4:]),
        "MoeTokenPermute": (x, order, 0, False, y, rows(0, 0)),
        "MoeTokenPermuteGrad": (x, order, 1, False, y),
        "MoeTokenUnpermute": (x, order, None, False, None, y),
        "MoeTokenUnpermuteGrad": (x, x, order, None, False, None, y, z),
        "MoeFinalizeRoutingV2Grad": (x, order, None, None, None, None, 0, 0, 0, 0, y, z),
        "MoeTokenPermuteWithEp": (x, order, None, window, 0, False, y, rows(0, 0), z),
        "MoeTokenPermuteWithEpGrad": (x, order, None, 1, window, False, y, z),
        "MoeTokenUnpermuteWithEp": (x, order, None, 1, window, False, None, y),
        "MoeTokenUnpermuteWithEpGrad": (x, order, x, None, False, None, window, 1, y, z),
        "MoeTokenPermuteWithRoutingMap": (x, chosen, None, 2, False, y, None, rows(0, 0)),
        "MoeTokenPermuteWithRoutingMapGrad": (x, None, order, chosen, 1, 2, False, y, None),
        "MoeTokenUnpermuteWithRoutingMap": (x, order, chosen, probs, False, [2, 1], y, *spare, d_probs),
        "MoeTokenUnpermuteWithRoutingMapGrad": (x, order, order, chosen, x, probs, False, [2, 1], y, z),
        "NsaCompress": (*nsa[1:3], [16], "TND", 16, 16, 0, nsa[3]),
        "NsaCompressGrad": (*nsa[:3], [16], 16, 16, 0, "TND", *nsa[4:]),
    }
