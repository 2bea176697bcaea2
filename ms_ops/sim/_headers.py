"""The headers of the simulated CANN, which declare the operators that ms_ops binds."""

import re
from collections.abc import Collection

from ._library import compiled

_HEADER = """#pragma once
#include "aclnn/acl_meta.h"

#ifdef __cplusplus
extern "C" {{
#endif

aclnnStatus {name}GetWorkspaceSize({parameters});

aclnnStatus {name}(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, aclrtStream stream);

#ifdef __cplusplus
}}
#endif
"""
_TYPES = """#pragma once
#include <stdbool.h>
#include <stdint.h>
typedef int32_t aclnnStatus;
typedef void* aclrtStream;
"""
_OPAQUE_TYPES = ("aclTensor", "aclTensorList", "aclIntArray", "aclScalar", "aclOpExecutor")


def prototypes() -> dict[str, list[str]]:
    """Maps each function to the parameter declarations of its GetWorkspaceSize."""
    return {
        name: [*function.parameters, "uint64_t* workspaceSize", "aclOpExecutor** executor"]
        for name, function in compiled().items()
        if function.judged or name == "aclnnInplaceCopy"
    }


def header_path(function: str) -> str:
    """Where CANN declares the function, below its include directory."""
    return f"aclnnop/{re.sub('(?=[A-Z])', '_', function.replace('Inplace', '')).lower()}.h"


def headers(absent: Collection[str]) -> dict[str, str]:
    """Maps each path below the include directory to its text."""
    files = {
        "aclnn/acl_meta.h": _TYPES + "".join(f"typedef struct {name} {name};\n" for name in _OPAQUE_TYPES),
        # The callback that a stock ops.Custom compiles includes this one.
        "acl/acl_base.h": "#pragma once\n#include <stdint.h>\ntypedef enum { ACL_FLOAT = 0 } aclDataType;\n",
    }
    for name, parameters in prototypes().items():
        if name not in absent:
            files[header_path(name)] = _HEADER.format(name=name, parameters=", ".join(parameters))
    return files
