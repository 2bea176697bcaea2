"""The code in the README and the tutorial runs, and so does the example of a CPU kernel."""

import re
import runpy
import shutil
import subprocess

import pytest

from ms_ops import library
from tests_st.harness.launching import ROOT, assert_succeeded, python, simulate


def code_in(page):
    return "\n\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_usage_example_runs(tmp_path):
    (tmp_path / "usage.py").write_text(code_in("README.md"))
    names = runpy.run_path(tmp_path / "usage.py")
    assert names["rows"].shape == (4096, 64) and names["y"].asnumpy().shape == (2048, 64)


def test_every_link_in_the_docs_leads_to_a_file():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    prose = {page: re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL) for page in pages}
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https:|#)([^)#]+)", prose[page])]
    assert links and not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


@pytest.mark.slow
@pytest.mark.parametrize(("launch", "route"), [(python, "the body"), (simulate, "the aclnn function 'aclnnRmsNorm'")])
def test_the_tutorial_prints_what_it_says(launch, route, tmp_path):
    code = code_in("docs/adding-an-operator.md")
    (tmp_path / "tutorial.py").write_text(code)
    run = launch(tmp_path / "tutorial.py", cwd=tmp_path)
    assert_succeeded(run)
    promised = re.findall(r"print\((?!library).*  # (.*?)(?: \.\.\.)?$", code, re.MULTILINE)
    assert len(promised) == 3 and [line for line in [*promised, f"route: {route}"] if line not in run.stdout] == []


@pytest.mark.slow
def test_control_the_tutorial_fails_with_the_split_that_it_warns_of(tmp_path):
    code = code_in("docs/adding-an-operator.md").replace('split=["..."]', 'split=["...", "h"]')
    (tmp_path / "tutorial.py").write_text(code)
    run = python(tmp_path / "tutorial.py", cwd=tmp_path)
    assert run.returncode and re.search("AssertionError: .*split", run.stderr), run.stderr


@pytest.mark.slow
def test_the_example_of_a_cpu_kernel(tmp_path):
    folder = shutil.copytree(ROOT / "examples/swish_kernel", tmp_path / "swish")
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{library.include_dir()}"]
    subprocess.run(["c++", *flags, "swish.cc", "-o", "libswish.so"], cwd=folder, check=True, timeout=300)
    run = python("swish.py", cwd=folder)
    assert_succeeded(run)
    assert "route: the CPU kernel 'swish'" in run.stdout
