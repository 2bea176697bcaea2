"""The README's example runs."""

import re

from tests_st.harness.launching import ROOT


def test_the_usage_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], names)
    assert names["rows"].asnumpy().shape == (4096, 64)


def test_every_link_in_the_docs_leads_to_a_file():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text())]
    assert links and not [(page.name, link) for page, link in links if not (page.parent / link).exists()]
