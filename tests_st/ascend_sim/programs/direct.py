"""Calls aclnn functions through ctypes, which needs no MindSpore and can pass what MindSpore never would."""

import ctypes as c

import numpy as np

from ..calls import library

_DTYPES = {"bool": 12, "float32": 0, "float16": 1, "int32": 3, "int64": 9, "bfloat16": 27}
cann = library()
cann.aclCreateTensor.restype = cann.aclCreateTensorList.restype = cann.aclCreateIntArray.restype = c.c_void_p


def _ints(values):
    return (c.c_int64 * len(values))(*values), c.c_uint64(len(values))


def allocate(size):
    address = c.c_void_p()
    assert cann.aclrtMalloc(c.byref(address), c.c_size_t(max(size, 1)), 0) == 0
    return address


class Tensor:
    """A device tensor. Without values, it is left as it was allocated."""

    def __init__(self, shape, values=None, dtype="float32", storage=None, offset=0, allocated=True):
        self.shape, self._bfloat16 = shape, dtype == "bfloat16"
        held = np.dtype("uint16" if self._bfloat16 else dtype)
        size = int(np.prod(shape)) * held.itemsize
        self.address = allocate(size) if allocated else c.c_void_p()
        if allocated:
            self._array = np.frombuffer((c.c_char * size).from_address(self.address.value), held)
        if values is not None:
            self._array[:] = np.ravel(np.float32(values).view(np.uint32) >> 16 if self._bfloat16 else values)
        layout = None, c.c_int64(offset), 2, *_ints(storage or shape)
        self._as_parameter_ = c.c_void_p(cann.aclCreateTensor(*_ints(shape), _DTYPES[dtype], *layout, self.address))

    def read(self):
        values = (self._array.astype(np.uint32) << 16).view(np.float32) if self._bfloat16 else self._array
        return values.reshape(self.shape).tolist()


def _convert(argument):
    if isinstance(argument, int):
        return c.c_int64(argument)
    if isinstance(argument, str):
        return argument.encode()
    if not isinstance(argument, list):
        return argument
    if isinstance(argument[0], int):
        return c.c_void_p(cann.aclCreateIntArray(*_ints(argument)))
    members = (c.c_void_p * len(argument))(*(tensor._as_parameter_ for tensor in argument))
    return c.c_void_p(cann.aclCreateTensorList(members, c.c_uint64(len(argument))))


class Executor:
    def __init__(self, name, *arguments):
        self._name, self._workspace, self._as_parameter_ = f"aclnn{name}", c.c_uint64(), c.c_void_p()
        plan = cann[f"{self._name}GetWorkspaceSize"]
        self.status = plan(*map(_convert, arguments), c.byref(self._workspace), c.byref(self._as_parameter_))

    @classmethod
    def of_handle(cls, name, handle, workspace):
        """Wraps an executor that CANN has handed out in another way."""
        self = cls.__new__(cls)
        self._name, self._workspace, self._as_parameter_, self.status = f"aclnn{name}", workspace, c.c_void_p(handle), 0
        return self

    def launch(self):
        return cann[self._name](allocate(self._workspace.value), self._workspace, self, None)


def call(name, *arguments):
    """Runs both phases and returns the status."""
    executor = Executor(name, *arguments)
    return executor.status or executor.launch()


def rope(x, cos, mode):
    """Returns the status and the output, for an x that counts up and tables that are all 1 and all 2."""
    out = Tensor(x)
    inputs = Tensor(x, np.arange(np.prod(x))), Tensor(cos, 1), Tensor(cos, 2)
    return call("RotaryPositionEmbedding", *inputs, mode, out), out.read()


def nsa(ends, windows, x=1, block=16, kind=0, layout="TND", dtype="float16"):
    """Returns the status, or the first output. With one head of width 16, stride 16 and weights of 1."""
    out = Tensor([windows, 1, 16], dtype=dtype)
    tensors = Tensor([ends[-1], 1, 16], x, dtype), Tensor([block, 1], 1, dtype)
    return call("NsaCompress", *tensors, ends, layout, block, 16, kind, out) or out.read()[0][0][0]


def nsa_grad(ends, tokens, windows, block=16, kind=0, layout="TND"):
    """Returns the status, or the rows that get no gradient."""
    shapes = [windows, 1, 16], [tokens, 1, 16], [block, 1]
    dx, dw = (Tensor(shape, dtype="float16") for shape in shapes[1:])
    tensors = (Tensor(shape, 1, "float16") for shape in shapes)
    status = call("NsaCompressGrad", *tensors, ends, block, 16, kind, layout, dx, dw)
    return status or np.flatnonzero(np.array(dx.read())[:, 0, 0] == 0).tolist()


def without_memory(shape, dtype="float32"):
    """A tensor as a graph has it while it plans."""
    return Tensor(shape, dtype=dtype, allocated=False)


def plan_rope_grad(dy, cos):
    """The status of planning dx in mode 0."""
    inputs, outputs = ([without_memory(shape) for shape in (dy, cos, cos)] for _ in range(2))
    return Executor("RotaryPositionEmbeddingGrad", *inputs, None, 0, *outputs).status


def plan_nsa_grad(tokens, heads, width):
    """The status of planning one sequence, with a block and a stride of 16."""
    x, weight = [tokens, heads, width], [16, heads]
    tensors = [without_memory(shape, "float16") for shape in ([tokens // 16, heads, width], x, weight, x, weight)]
    return Executor("NsaCompressGrad", *tensors[:3], [tokens], 16, 16, 0, "TND", *tensors[3:]).status


def rows(*values):
    """A sortedIndices tensor."""
    return Tensor([len(values)], values, "int32")


def cached_rope():
    """A repeatable executor that has been launched once, and its tensors."""
    tensors = [Tensor([1, 1, 2], 1) for _ in range(4)]
    executor = Executor("RotaryPositionEmbedding", *tensors[:3], 0, tensors[3])
    cann.aclSetAclOpExecutorRepeatable(executor)
    executor.launch()
    return executor, tensors
