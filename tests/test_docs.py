import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if CODE.search(page.read_text())]


@pytest.mark.optimised
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_prints_what_the_page_shows(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in CODE.findall(page.read_text()):
        exec(compile(code, page, "exec"), names)
        printed = capsys.readouterr().out
        if "posterior:" in shown:  # which local optimum a real network reaches depends on the processor's rounding
            printed, shown = (re.sub(r"\d[\d ,.:]*", "#", text) for text in (printed, shown))
        assert printed.split() == shown.split()
