"""Expert parallelism with rows that go all-to-all, on CPU ranks and on simulated cards."""

from tests_st.distributed.all_to_all import checks
from tests_st.distributed.ranks import report
from tests_st.harness.launching import assert_succeeded, python, simulate

PROGRAM, TIMEOUT = ("-m", "tests_st.distributed.all_to_all"), 400


def test_the_dispatcher_on_two_cpu_ranks(tmp_path, subtests):
    launch = "-m", "tests_st.distributed.msrun", 2, TIMEOUT
    assert_succeeded(python(*launch, *PROGRAM, tmp_path, "CPU", cwd=tmp_path, timeout=TIMEOUT + 60))
    report(subtests, tmp_path, 2, checks("CPU"))


def test_the_dispatcher_on_four_cards(tmp_path, subtests):
    assert_succeeded(simulate("--cards=4", *PROGRAM, tmp_path, "Ascend", cwd=tmp_path, timeout=TIMEOUT))
    report(subtests, tmp_path, 4, checks("Ascend"))
