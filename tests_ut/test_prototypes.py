"""Reading aclnn prototypes, and the slips that are refused when one is bound."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import pytest
from mindspore import Tensor

from benchmarks import prototypes
from ms_ops import library
from ms_ops._core.c_types import parse_prototype, word_for
from ms_ops.library import Size

_numbers = itertools.count()
PARSED = ("aclnnMuls", (("aclTensor*", "x"), ("int32_t", "count"), ("enum", "mode"), ("aclTensor*", "y")))
HEADER = """/** Scales (x, say); see aclnnOther(...). */
ACLNN_API aclnnStatus
aclnnMulsGetWorkspaceSize (const aclTensor* const x,  // the input, (any) shape
    const int count /* a, b */, enum Mode mode, aclTensor
    * y, uint64_t *workspaceSize, aclOpExecutor ** executor) ;
"""


@pytest.mark.parametrize("text", [HEADER, "aclnnMuls(const aclTensor *x, int count, enum Mode mode, aclTensor *y)"])
def test_a_prototype_is_read_as_pasted(text):
    assert parse_prototype(text) == PARSED


def test_control_another_type_is_another_prototype():
    assert parse_prototype(HEADER.replace("const int ", "int64_t ")) != PARSED


def scale(x: Tensor, *, factor: float = 1.0) -> Tensor: ...
def of_list(x: Sequence[Tensor]) -> Tensor: ...
def optional(x: Tensor, factor: int | None = None) -> Tensor: ...
def chosen(x: Tensor, factor: Literal["a", "b"]) -> Tensor: ...
def listed(x: Tensor, factor: Sequence[float]) -> Tensor: ...
def large(x: Tensor, factor: int = 300) -> Tensor: ...
def step(x: Tensor) -> tuple[Tensor, Tensor, Tensor]: ...


def bind(parameters, body=scale, rule="x[n] -> y[n]", **options):
    operator = library.operator(f"slips::number_{next(_numbers)}", rule)(body)
    text = parameters.replace("X", "const aclTensor *x").replace("Y", "aclTensor *y")
    operator.aclnn(text if "(" in text else f"aclnnTest({text})", **options)
    return operator._declaration.aclnn


def with_fixed(c_type, value):
    return {"parameters": f"X, double factor, {c_type} more, Y", "fixed": {"more": value}}


def with_count(count):
    names = [f"p{at}" for at in range(count - 3)]
    return {"parameters": f"X, float factor, Y, int {', int '.join(names)}", "fixed": dict.fromkeys(names, 0)}


RIGHT = {"parameters": "X, double factor, Y"}
STEP = {"parameters": "X, Y, aclTensor *z", "body": step, "rule": "x[n] -> x[n], y[n], z[n]"}
SLIPS = [
    ("must be one like", {"parameters": "muls(X, Y)"}),
    ("must be one like", {"parameters": "aclnnA(X, Y); aclnnB(X, Y)"}),
    ("needs a type and a name, got 'double'", {"parameters": "X, double, Y"}),
    (r"`void\* factor` has a type that cannot be passed", {"parameters": "X, void *factor, Y"}),
    (r"`uint64_t\* size` has a type", {"parameters": "X, double factor, Y, uint64_t *size"}),
    ("two parameters named 'x'", {"parameters": "X, X, double factor, Y"}),
    ("at most 128 parameters, got 129", with_count(129)),
    ("names 'alpha', which is none of", {"parameters": "X, double alpha, Y"}),
    ("no parameter for factor", {"parameters": "X, Y"}),
    ("no parameter for y", {"parameters": "X, double factor"}),
    ("`int64_t factor` must be an int, but the setting may be 0.5", {"parameters": "X, int64_t factor, Y"}),
    ("must be one of the operator's tensors", {"parameters": "X, aclTensor *factor, Y"}),
    ("must be a tuple or list", {"parameters": "X, aclFloatArray *factor, Y"}),
    ("the setting may be None", {"parameters": "X, int64_t factor, Y", "body": optional}),
    ("the setting may be 'a'", {"parameters": "X, int64_t factor, Y", "body": chosen}),
    ("each an int", {"parameters": "X, aclIntArray *factor, Y", "body": listed}),
    ("from -128 to 127, but the setting may be 300", {"parameters": "X, int8_t factor, Y", "body": large}),
    (r"x, which needs an aclTensor\*", {"parameters": "aclTensorList *x, double factor, Y"}),
    (r"y, which needs an aclTensor\*", {"parameters": "X, double factor, aclScalar *y"}),
    ("x, which needs an aclTensorList", {"parameters": "X, Y", "body": of_list}),
    ("must be an int, but fixed gives 1.0", with_fixed("int64_t", 1.0)),
    ("must be an int, but fixed gives True", with_fixed("int64_t", True)),
    ("must be a bool, but fixed gives 1", with_fixed("bool", 1)),
    ("must be a float, but fixed gives None", with_fixed("double", None)),
    ("from 0 to 255, but fixed gives -1", with_fixed("uint8_t", -1)),
    ("must be a str", with_fixed("char *", 3)),
    ("a number or one of float32", with_fixed("aclDataType", "half")),
    ("tensors, or None", with_fixed("aclTensor *", lambda call: None)),
    ("the Size for more names 'm'", with_fixed("aclIntArray *", (0, Size("m")))),
    ("fixed names 'other'", RIGHT | {"fixed": {"other": 1}}),
    ("fixed names 'x'", RIGHT | {"fixed": {"x": None}}),
    ("fixed must map names to values", RIGHT | {"fixed": ["factor"]}),
    ("would hide the setting factor", RIGHT | {"fixed": {"factor": 2.0}}),
    ("omits names 'factor', which aclnnTest takes", RIGHT | {"omits": ["factor"]}),
    ("at least one of the operator's tensors", {"parameters": "double factor, Y", "omits": ["x"]}),
    ("counted names 'other'", RIGHT | {"counted": ["other"]}),
    ("counted names 'factor'", RIGHT | {"counted": ["factor"]}),
    ("the bare string", RIGHT | {"counted": "x"}),
    ("not_on names '310P'", RIGHT | {"not_on": ["310P"]}),
    ("counted must list all of these", STEP),
    ("nothing that is written between them", STEP | {"counted": ["y", "x", "z"]}),
]


@pytest.mark.parametrize(("message", "slip"), SLIPS, ids=[message for message, _ in SLIPS])
def test_a_slip_is_refused_at_definition(message, slip):
    with pytest.raises(ValueError, match=f"^slips::.*{message}"):
        bind(**slip)


@pytest.mark.parametrize(
    "right",
    [
        RIGHT,
        RIGHT | {"fixed": {"factor": 2.0}, "omits": ["factor"]},
        with_count(128),
        with_fixed("aclIntArray *", [0, Size("n")]),
        with_fixed("int", lambda call: 1),
        {"parameters": "X, aclScalar *factor, Y", "body": optional},
    ],
)
def test_control_the_same_without_the_slip_is_bound(right):
    assert bind(**right).function == "aclnnTest"


@pytest.mark.parametrize(("counted", "written"), [(["x", "y", "z"], ("x",)), (["y", "z", "x"], ())])
def test_counted_places_what_is_written_among_the_outputs(counted, written):
    binding = bind(**STEP, counted=counted)
    assert (binding.inputs, binding.written, binding.outputs) == (("x",), written, ("y", "z"))


@pytest.mark.parametrize(
    ("c_type", "fits", "does_not"),
    [
        ("int8_t", -128, -129),
        ("int32_t", 2**31 - 1, 2**31),
        ("uint16_t", 2**16 - 1, 2**16),
        ("uint64_t", 0, -1),
        ("aclScalar*", 2**63 - 1, 2**63),
        ("float", 3.4028235e38, 3.4028236e38),
        ("float", -math.inf, -1e300),
        ("float", 1e-45, 1e-46),
        ("double", 10**308, 10**309),
    ],
)
def test_no_value_is_truncated(c_type, fits, does_not):
    word_for(c_type, fits)
    with pytest.raises(ValueError):
        word_for(c_type, does_not)


def test_the_share_of_a_folder_of_headers(tmp_path, monkeypatch, capsys):
    (tmp_path / "aclnn_muls.h").write_text(HEADER + HEADER.replace("Muls", "Odd").replace("const int", "void *"))
    monkeypatch.setattr("sys.argv", ["prototypes", str(tmp_path)])
    prototypes.main()
    printed = capsys.readouterr().out
    assert "aclnnOdd: the parameter `void* count`" in printed and "1 of 2 prototypes can be passed (50.0%)" in printed
