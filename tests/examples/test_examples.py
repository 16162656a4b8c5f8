"""The examples and the manual's code do what they say."""

import re
import runpy
from pathlib import Path

import pytest
from qdrant_client import QdrantClient

from langgraph_amem.storage import connection
from langgraph_amem.store import engine
from tests.support.fakes import chat

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^(<!-- not run.*?-->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr("sys.argv", [name])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        output = capsys.readouterr().out
        assert "stand-in, not an LLM" in output
        return output, re.findall(r"<memory>.*?</memory>", output, re.DOTALL)[-1]

    return run


def test_support_agent(run_example):
    output, memory = run_example("support_agent.py")
    assert "A-10293" in memory
    assert "Strandgaten 18" in memory
    assert re.search(r"1\. episode: My espresso.*\n.*keywords: .+\n.*links: +\[2", output)
    assert re.search(r"\d+ tokens of 300", output)
    lesson = re.search(r"<memory>.*?</memory>", output, re.DOTALL)[0]
    assert all(kept in lesson for kept in ("Moka Pro", "E-417", "update_firmware", "2.4.1"))
    assert not re.search("Ines|Duarte|41230", lesson)
    assert "after that customer is erased: 0" in output


def test_incident_agent(run_example):
    _, memory = run_example("incident_agent.py")
    assert re.search(r"recycle_pool.*\noutcome: approved", memory)
    assert re.search(r"restart_database.*\noutcome: failed", memory)
    assert "certificate" not in memory


def test_chatbot(run_example):
    _, memory = run_example("chatbot.py")
    assert "allergic to shellfish" in memory
    assert "CSV" not in memory


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_manuals_code_runs(page, tmp_path, monkeypatch):
    """A page's blocks run in order, with a scripted `model`, and local mode for any `url=`."""
    monkeypatch.chdir(tmp_path)
    client = QdrantClient(":memory:")
    monkeypatch.setattr(client, "close", lambda: None)
    monkeypatch.setattr(connection, "QdrantClient", lambda **arguments: client)
    monkeypatch.setenv("QDRANT_API_KEY", "example")
    text, names = page.read_text(), {"model": chat(), "tools": []}
    try:
        for block in CODE.finditer(text):
            lines_before = "\n" * text.count("\n", 0, block.start(2))
            code = compile(lines_before + block[2], page, "exec", dont_inherit=True)
            if not block[1]:
                exec(code, names)
    finally:
        engine._close_all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
