"""Every operator and building block under each feature, beside a native operator."""

from dataclasses import replace

import pytest

from tests_st.features.subjects import control, subjects
from tests_st.features.table import FEATURES
from tests_st.harness.controls import wrong_values
from tests_st.harness.jobs import Call

CASES = [pytest.param(each, mode, id=f"{each}-{mode}") for each in FEATURES for mode in each.modes]
# Where the native operator fails, by feature, mode and device: with what, and whether ours works all the same.
NATIVE_LIMITS = {
    ("lazy_inline", "jit", "CPU"): ("CPU does not support the lazy_inline", False),
    ("uninitialised Parameters", "pynative", "CPU"): ("", True),
    ("uninitialised Parameters", "pynative", "Ascend"): ("", True),
}


@pytest.mark.parametrize(("feature", "mode"), CASES)
def test_feature(feature, mode, device):
    if limit := NATIVE_LIMITS.get((feature.name, mode, device)):
        message, ours_works = limit
        with pytest.raises((RuntimeError, AssertionError), match=message):
            feature.check([control(feature.dtype)], mode)
        if not ours_works:
            pytest.skip(f"MindSpore's own operators fail too: {message}")
    else:
        feature.check([control(feature.dtype)], mode)
    calls = subjects(feature.dtype, feature.with_cells)
    feature.check([call for call in calls if not any(word in call.label for word in feature.leaves_out)], mode)


@pytest.mark.parametrize("feature", FEATURES, ids=repr)
def test_control_each_feature_notices_a_wrong_answer(feature, device):
    mode = feature.modes[-1] if feature.name == "uninitialised Parameters" else feature.modes[0]
    if (feature.name, mode, device) in NATIVE_LIMITS:
        pytest.skip("MindSpore's own operators fail here")
    right = control(feature.dtype)
    wrong = replace(right.operator, reference=lambda input, other: 1.25 * input * other)
    with wrong_values():
        feature.check([Call(wrong, right.arguments)], mode)
