"""The `langgraph-amem` command."""

import io
import itertools
import json
import signal
import subprocess
import sys
import threading
from datetime import datetime
from urllib.request import urlopen

import pytest

from langgraph_amem import AMemStore
from langgraph_amem.cli import main
from tests.support.fakes import WordEmbeddings
from tests.support.histories import SAMPLES
from tests.support.servers import needs_server

AL = ("memories", "al")
HISTORY = SAMPLES / "messages.jsonl"
EVOLVE = "evolve --embeddings parts.py:words --model parts.py:llm"
PARTS = """
from langgraph_amem.testing import ScriptedChatModel
from tests.support.fakes import WordEmbeddings
from tests.support.evolvers import evolver
llm, words = evolver(), WordEmbeddings()
broken = evolver(lambda shown: 1 / 0)
def answer(messages):
    is_background = messages[-1].text.startswith("{")
    return llm.script(messages) if is_background else messages[-1].text
echo = ScriptedChatModel(script=answer)
def old():
    from langgraph.store.memory import InMemoryStore
    store = InMemoryStore()
    store.put(("memories", "al"), "m", {"content": "Likes tea"})
    return store
"""


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs a command on ./memory. Returns its output, or if it `fails`, its one line of error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AMEM_STORE", "memory")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "parts.py").write_text(PARTS)

    def run(command, *more, stdin=None, fails=False):
        monkeypatch.setattr(sys, "stdin", stdin or io.StringIO())
        code = main([*command.split(), *map(str, more)])
        out, run.err = capsys.readouterr()
        assert bool(code) == fails, run.err
        assert "Traceback" not in run.err
        if fails:
            return run.err.splitlines()[-1]
        return json.loads(out) if "--json" in command else out

    return run


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from langgraph_amem.cli import main; main(['import', '--help']);"
        "assert not {'langgraph', 'langchain_core', 'numpy', 'qdrant_edge'} & set(sys.modules)"
    )
    assert b"--dry-run" in subprocess.check_output([sys.executable, "-c", script])


def test_only_a_good_import_creates_a_store(run, tmp_path):
    for command in [
        *("status", "export", "compact", "inspect", "forget --user al", "recall x --user al"),
        *("worker --model none", "reindex --embeddings parts.py:words"),
    ]:
        assert "There is no memory store" in run(command, fails=True)
    assert "no file typo.json" in run("import typo.json --user al", fails=True)
    assert "--user" in run("import", HISTORY, fails=True)
    assert "--user" in run("forget", fails=True)
    assert "Loading the model" in run("chat --user al --model nonsense", fails=True)
    assert run("import --user al --dry-run --json", HISTORY)["added"] == 2
    assert not (tmp_path / "memory").exists()


def test_import_recall_move_and_forget(run):
    assert "2 added" in run("import --user al@example.com", HISTORY)
    assert "2 already there" in run("import --user al@example.com", HISTORY)
    status = run("status --json")
    assert (status["episodes"], status["pending"]) == (2, 0)
    found = run("recall --user al@example.com --json", "What is my cat called?")
    assert found["hits"][0]["note"]["text"] == "My cat is called Miso"
    assert "matched" in run("recall --user al@example.com", "What is my cat called?")
    assert "has no notes" in run("recall cat --user typo")

    backup = run("export")
    run("import - --store copy", stdin=io.TextIOWrapper(io.BytesIO(backup.encode("utf-16"))))
    assert run("export --store copy") == backup

    run("forget --user al@example.com", stdin=Terminal("n\n"), fails=True)
    assert run("forget --user al@example.com --json")["erased"] == 2
    run("compact")
    assert "episodes    0" in run("status")


@needs_server
def test_a_folder_moves_to_a_server(run, server_location, tmp_path):
    server = "--store {url} --collection {collection}".format(**server_location)
    assert "does not exist" in run(f"status {server}", fails=True)
    run("import --user al", HISTORY)
    (tmp_path / "backup").write_text(backup := run("export"), encoding="utf-8")
    run(f"import backup {server}")
    assert run(f"export {server}") == backup
    run(f"import --user bo {server}", HISTORY)
    status = run(f"status --json {server}")
    assert (status["episodes"], status["pending"]) == (4, 0)


def test_import_says_how_many_calls_before_it_makes_them(run, tmp_path):
    run("import --user al --model parts.py:llm", HISTORY, stdin=Terminal("n\n"), fails=True)
    assert "This will make up to 2 LLM calls" in run.err
    assert not (tmp_path / "memory").exists()
    run("import --user al --model parts.py:llm", HISTORY)
    assert "Made 1 LLM call " in run.err


def test_only_the_worker_takes_the_applications_pending_work(run, quick_retries):
    with AMemStore("memory", worker=False) as store:
        store.remember(AL, "I keep bees \x1b]0;title\x07 [bold]")
    run("import parts.py:old")
    shown = run("recall --user al", "Do I keep bees?")
    assert "[bold]" in shown
    assert "\x1b" not in shown
    assert run("status --json")["pending"] == 1
    assert "ZeroDivisionError" in run("worker --model parts.py:broken --drain", fails=True)
    done = run("worker --model parts.py:llm --drain --retry-failed --json")
    assert (done["llm_calls"], done["pending"], done["failed"]) == (1, 0, 0)


def test_the_worker_is_told_how_long_a_thread_must_be_idle(run, monkeypatch):
    with AMemStore("memory", embeddings=WordEmbeddings(), worker=False) as store:
        store.remember(AL, "I keep bees", thread_id="t")
    command = "worker --embeddings parts.py:words --model parts.py:llm --evolve-after"
    assert "evolve_after must be 0 seconds or more" in run(command, -1, fails=True)
    asked = threading.Event()
    monkeypatch.setattr("tests.support.evolvers._cards", lambda *_: asked.set() or [])
    monkeypatch.setattr("langgraph_amem.cli.tasks.wait_for_ever", lambda: asked.wait(30))
    run(command, 0)
    assert asked.is_set()


def test_a_custom_embedder_is_needed_only_to_embed(run):
    run("import --user al", HISTORY)
    run("reindex --embeddings parts.py:words")
    assert run("status --json")["embedder"] == "WordEmbeddings"
    assert "Miso" in run("export --user al")
    assert "--embeddings FILE.py:NAME" in run("recall cat --user al", fails=True)
    assert "Miso" in run("recall --user al --embeddings parts.py:words", "My cat is called")


def test_chat_remembers_across_runs(run):
    run("chat --user al --model parts.py:echo", stdin=io.StringIO("My cat is called Miso\n\n"))
    asked = io.StringIO("What is my cat called?")
    assert "Miso" in run("chat --user al --model parts.py:echo", stdin=asked)


def test_inspect_serves_until_it_is_terminated(run):
    run("import --user al", HISTORY)
    command = [sys.executable, "-m", "langgraph_amem", "inspect"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with urlopen(process.stdout.readline().strip()) as page:
                assert page.status == 200
            assert "one process at a time" in run("status", fails=True)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def fill(*namespaces):
    with AMemStore("memory", embeddings=WordEmbeddings()) as store:
        for namespace in namespaces:
            for number in range(3):
                store.remember(namespace, f"My locker is {number}", thread_id="t")
        assert store.flush()


def test_evolve_estimates_asks_and_keeps_to_its_budget(run):
    fill(AL, ("memories", "bo"), ("teams", "sre"))
    expected = run("evolve --dry-run --json")
    assert (expected["notes"], expected["estimate"]["calls"]) == (9, 6)
    assert "--model" in run("evolve", fails=True)
    run(EVOLVE, stdin=Terminal("n\n"), fails=True)
    assert "9 notes takes up to 6 LLM calls" in run.err
    assert run("status --json")["pending"] == 0

    assert run(f"{EVOLVE} --user al --json")["llm_calls"] == 1
    assert "The rest wait for the budget" in run(f"{EVOLVE} --llm-budget 100")
    assert run("evolve --dry-run --json")["notes"] == 3
    assert "1 LLM call " in run(EVOLVE)
    assert "no note that an LLM has not seen" in run(EVOLVE)
    redone = run(f"{EVOLVE} --redo --user al --json")
    assert (redone["notes"], redone["llm_calls"]) == (3, 1)


def test_forget_names_every_namespace_before_it_asks_and_in_its_report(run):
    teams = [("memories", "team", name) for name in ("billing", "sre")]
    fill(AL, *teams)
    run("forget --user team", stdin=Terminal("n\n"), fails=True)
    assert all(f"{team}: 3 records" in run.err for team in teams)
    report = run("forget --user team")
    assert all(f"{team}: 3 records" in report for team in teams)
    assert run("forget --user al --json") == {"erased": 3, "namespaces": [list(AL)]}


def test_forget_takes_a_thread_or_a_date_as_people_write_it(run):
    with AMemStore("memory", embeddings=WordEmbeddings()) as store:
        for user, day in itertools.product((AL, ("memories", "bo")), range(1, 7)):
            store.remember(user, "Old", thread_id=f"t{day}", at=datetime(2024, 3, 20 + day))
        store.remember(AL, "New")
    assert run("forget --user al --thread t1 --json") == {"erased": 1, "namespaces": [list(AL)]}
    assert "4 March or 3 April" in run("forget --before 03/04/2024", fails=True)
    for vague in ("90", "March", "2024-13-45", ""):
        assert "is not a whole date" in run("forget --before", vague, fails=True)
    assert "--user" in run("forget --thread t2", fails=True)
    run("forget --before 90d", stdin=Terminal("n\n"), fails=True)
    for written, erased in [
        ("2024-03-22", 1),
        ("23.03.2024", 2),
        ("March 24, 2024", 2),
        ("2024-03-25T00:30+01:00", 2),
        ("90 days", 4),
    ]:
        assert run("forget --json --before", written)["erased"] == erased
    assert run("status --json")["episodes"] == 1
