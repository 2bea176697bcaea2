"""Every operator and building block under each feature, beside a native operator and a wrong answer."""

import json

import pytest

from tests_st.distributed.ranks import report
from tests_st.features import on_cards, trials
from tests_st.features.table import FEATURES
from tests_st.harness.launching import assert_succeeded, python, simulate

# Where MindSpore's own operator fails, with words of its error.
WE_WORK_ALL_THE_SAME = {"uninitialised Parameters, pynative": "is uninitialized"}
NOTHING_WORKS_ON_CPU = dict.fromkeys(
    ["lazy_inline, jit", "lazy_inline with dynamic shapes, jit"], "must be a Primitive ValueNode"
)
# The chips differ in which kernels they have, and these groups depend on the route that a call takes.
ALSO_ON_950 = ("writes", "transforms")
PLACES = [
    *(
        pytest.param(place, group, marks=[pytest.mark.quick] if group == "plain" and place != "on_a_card" else [])
        for place in ("CPU", "910B", "on_a_card")
        for group in FEATURES
    ),
    *(("950", group) for group in ALSO_ON_950),
]


@pytest.mark.parametrize(("place", "group"), PLACES)
def test_features(place, group, tmp_path, subtests, request, family):
    if place == "on_a_card" and not request.config.getoption("--card"):
        pytest.skip("needs an Ascend card: pass --card on a machine that has one")
    if place == "950" and not request.config.getoption("--full"):
        pytest.skip("the second chip repeats these groups only with --full, to save compile time")
    device, path = "CPU" if place == "CPU" else "Ascend", tmp_path / "outcomes.json"
    program = trials.__file__, device, path, group, *(family.operators if family else ())
    launched = (
        python(*program, cwd=tmp_path)
        if place in ("CPU", "on_a_card")
        else simulate("--soc", place, *program, cwd=tmp_path)
    )
    assert_succeeded(launched)
    outcomes = json.loads(path.read_text())
    assert len(outcomes) == sum(len(feature.modes) for feature in FEATURES[group])
    for name, failures in outcomes.items():
        with subtests.test(name):
            if device == "CPU" and name in NOTHING_WORKS_ON_CPU:
                assert NOTHING_WORKS_ON_CPU[name] in failures["native"]
                pytest.skip("MindSpore's own operators fail here too")
            if name in WE_WORK_ALL_THE_SAME:
                assert WE_WORK_ALL_THE_SAME[name] in failures["native"]
            else:
                assert failures["native"] is None, failures["native"]
                assert "Not equal to tolerance" in failures["wrong"]
            assert failures["ours"] is None, f"{failures['ours']}\n{launched.stderr[-2000:]}"


@pytest.mark.parametrize("feature", on_cards.FEATURES)
def test_features_of_several_cards(feature, tmp_path, subtests, family):
    program = "-m", "tests_st.features.on_cards", tmp_path, feature, *(family.operators if family else ())
    assert_succeeded(simulate("--cards=2", *program, cwd=tmp_path, timeout=400))
    report(subtests, tmp_path, 2, ["the native operator", "a wrong answer is noticed", "every operator"])
