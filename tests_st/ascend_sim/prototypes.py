"""The C prototypes of the operators that ms_ops binds, read from the simulator's source."""

import re
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "csrc"

_DEFINITION = re.compile(r"^(?:JUDGED\(|BUILT_IN\((?=aclnnInplaceCopy,))(\w+),([^)]*)\)", re.MULTILINE)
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
        name: [*map(str.strip, parameters.split(",")), "uint64_t* workspaceSize", "aclOpExecutor** executor"]
        for source in sorted(SOURCES.glob("*.cc"))
        for name, parameters in _DEFINITION.findall(source.read_text())
    }


def header_path(function: str) -> str:
    """Where CANN declares the function, below its include directory."""
    return f"aclnnop/{re.sub('(?=[A-Z])', '_', function.replace('Inplace', '')).lower()}.h"


def headers(absent: list[str]) -> dict[str, str]:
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
