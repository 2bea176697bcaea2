import json

from tests_st.harness.launching import assert_succeeded, python


def test_importing_ms_ops_loads_no_model_library_and_patches_nothing():
    run = python("-m", "tests_st.zoo.programs.imports", timeout=120)
    assert_succeeded(run)
    report = json.loads(run.stdout.splitlines()[-1])
    assert "ms_ops" in report["loaded"]
    assert not {"mindformers", "msadapter", "torch", "torch_npu", "transformers"} & set(report["loaded"])
    assert report["rebound"] == []
    assert "Cell._state_dict_hooks" in report["rebound_by_patches"]  # the control
