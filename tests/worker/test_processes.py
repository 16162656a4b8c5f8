"""Exits, forks and rivals on a folder, and many processes on a real server."""

import multiprocessing
import subprocess
import sys
import time
import warnings
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from langchain.agents import create_agent
from qdrant_client import QdrantClient

from langgraph_amem import AMemMiddleware, AMemStore, StoreLockedError
from langgraph_amem.storage import connection
from langgraph_amem.testing import ScriptedChatModel
from tests.support import fleet
from tests.support.crashes import Operation, kill_during
from tests.support.fakes import WordEmbeddings
from tests.support.servers import needs_server
from tests.support.workload import busy_llm, check_settled, processes, sentence, wait_until

AL = ("memories", "al")
SCRIPT = """
import asyncio, sys, threading, time
from langgraph_amem import AMemStore
from langgraph_amem.testing import ScriptedChatModel

busy = threading.Event()

class Hangs(ScriptedChatModel):
    def _generate(self, *args, **kwargs):
        busy.set()
        time.sleep(3600)

class HangsAsync(ScriptedChatModel):
    def _generate(self, *args, **kwargs):
        raise NotImplementedError
    async def _agenerate(self, *args, **kwargs):
        busy.set()
        await asyncio.sleep(3600)

stores = [AMemStore(f"{sys.argv[1]}/{n}", llm=llm()) for n, llm in enumerate([Hangs, HangsAsync])]
for store in stores:
    store.remember(("memories", "al"), "My locker is 214", key="locker")
    store.flush(0)
    busy.wait()
    busy.clear()
for number in range(3):  # the worker is inside the real embedder when the script ends
    reply = " ".join(f"Step {n} of plan {number} is to rest." for n in range(3000))
    store.remember(("memories", "al"), "Make me a plan", reply=reply, key=str(number))
time.sleep(0.05)
"""


def test_a_script_that_ends_in_the_middle_of_work_exits_and_loses_nothing(tmp_path):
    command, root = [sys.executable, "-c", SCRIPT, tmp_path], Path(__file__).parents[2]
    ended = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=150)
    assert ended.returncode == 0, ended.stderr
    assert "Traceback" not in ended.stderr
    for name, keys in {"0": ["locker"], "1": ["locker", "0", "1", "2"]}.items():
        with AMemStore(tmp_path / name, worker=False) as store:
            assert [note.key for note in store.notes(AL)] == keys
            assert (store.status().pending, store.status().failed) == (len(keys), 0)


def test_a_second_process_is_told_who_has_the_folder(tmp_path):
    with ExitStack() as stack:
        holder = fleet.start_worker(stack, {"path": tmp_path})
        with pytest.raises(StoreLockedError, match=rf"process {holder.pid} on .* pass url="):
            AMemStore(tmp_path, embeddings=WordEmbeddings())
    AMemStore(tmp_path, embeddings=WordEmbeddings()).close()  # a killed holder leaves no lock


def in_a_fork(work):
    """What `work` returns in a forked child, or its error, as text."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def report():
        try:
            theirs.send(str(work()))
        except Exception as error:
            theirs.send(f"{type(error).__name__}: {error}")

    child = context.Process(target=report)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    try:
        assert ours.poll(120), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


def two_turns(store):
    """Builds an agent now, as a preloaded application does. The result runs it."""
    model = ScriptedChatModel()
    agent = create_agent(model, store=store, middleware=[AMemMiddleware(timeout=None)])

    def run():
        for thread, text in enumerate(["My locker is 214", "Which locker is mine?"]):
            config = {"configurable": {"thread_id": str(thread)}}
            agent.invoke({"messages": text}, config, context={"user_id": "al"})
        return "214" in model.last_prompt and store.flush(60)

    return run


def test_a_turn_in_a_fork_fails_loudly_on_a_folder_and_leaves_the_parent_working(tmp_path):
    with AMemStore(tmp_path, embeddings=WordEmbeddings()) as store:
        run = two_turns(store)
        assert "opened before a fork" in in_a_fork(run)
        assert run()
    kill_during({"path": tmp_path}, [Operation("open")], 1, 0)


def test_a_fork_connects_again_to_a_url(open_store, monkeypatch):
    """Each connection gets a server of its own here, which shows that the child made one."""
    monkeypatch.setattr(connection, "QdrantClient", lambda **options: QdrantClient(":memory:"))
    store = open_store(url="http://127.0.0.1", embeddings=WordEmbeddings())
    store.remember(("parent",), sentence(0))
    run = two_turns(store)
    assert in_a_fork(lambda: (run(), store.list_namespaces())) == str((True, [AL]))


@needs_server
def test_a_preloaded_application_has_memory_in_its_forks(server_location, open_store):
    store = open_store(**server_location)
    assert in_a_fork(two_turns(store)) == "True"
    assert len(list(store.notes(AL))) == 2


@pytest.fixture
def app(server_location, open_store):
    return open_store(**server_location, embeddings=WordEmbeddings(), worker=False)


@pytest.fixture
def stack(server_location):
    """Kills the workers before their collection goes."""
    with ExitStack() as workers:
        yield workers


@needs_server
def test_replicas_that_start_together_share_one_collection(server_location, open_store):
    context = processes()
    barrier = context.Barrier(4)
    replicas = [
        context.Process(target=fleet.start_up, args=(server_location, barrier, n)) for n in range(4)
    ]
    for replica in replicas:
        replica.start()
    for replica in replicas:
        replica.join()
    assert [replica.exitcode for replica in replicas] == [0] * 4
    store = open_store(**server_location, embeddings=WordEmbeddings(), worker=False)
    assert {note.text for note in store.notes(AL)} == {sentence(n) for n in range(4)}


@needs_server
def test_a_live_worker_keeps_its_job_and_a_dead_one_loses_it(app, server_location, stack, tmp_path):
    calls = tmp_path / "calls"
    app.remember(AL, sentence(0), key="note")
    app.flush(0)
    stuck = fleet.start_worker(stack, server_location, calls, delay=3600)
    wait_until(calls.exists)
    heir = fleet.start_worker(stack, server_location, calls)
    time.sleep(2 * fleet.LEASE_SECONDS)
    assert fleet.read_calls(calls) == [(stuck.pid, sentence(0))]
    stuck.kill()
    assert app.flush(90)
    assert fleet.read_calls(calls) == [(stuck.pid, sentence(0)), (heir.pid, sentence(0))]
    assert len(check_settled(app, unerased=[AL])) == 2


@needs_server
def test_workers_beside_an_app_do_each_job_once_and_in_order(app, server_location, stack, tmp_path):
    calls, users = tmp_path / "calls", [("memories", f"user-{n}") for n in range(4)]
    for _ in range(3):
        fleet.start_worker(stack, server_location, calls, delay=0.5, max_concurrency=1)
    for number in range(24):
        app.remember(users[number % 4], sentence(number), thread_id="thread")
    assert app.flush(150)

    notes = check_settled(app, unerased=users)
    current = Counter((n.namespace, n.subject) for n in notes if n.subject and not n.superseded_by)
    assert (len(notes), set(current.values())) == (48, {1})
    workers, asked = zip(*fleet.read_calls(calls), strict=True)
    for user in range(4):
        said = [sentence(number) for number in range(user, 24, 4)]
        assert [text for text in asked if text in said] == said
    assert len(set(workers)) > 1
    assert app.status().llm_calls == 0


@needs_server
def test_erasures_beside_workers_leave_no_trace_and_lose_nothing_else(
    app, server_location, stack, open_store
):
    for _ in range(2):
        fleet.start_worker(stack, server_location)
    other = open_store(**server_location, embeddings=WordEmbeddings(), llm=busy_llm())
    expected = {}
    for number in range(24):
        key = str(number - 2 if number % 5 == 4 else number)  # some overwrite
        (app, other)[number % 2].remember(AL, sentence(number), key=key, thread_id="thread")
        expected[key] = sentence(number)
        if number % 4 == 3:
            app.delete(AL, str(number - 3))
            expected.pop(str(number - 3), None)
    assert app.flush(150)
    assert {n.key: n.text for n in check_settled(app) if n.kind == "episode"} == expected


@needs_server
def test_processes_that_change_one_note_lose_no_change(app, server_location):
    app.remember(AL, sentence(0), key="contested")
    context = processes()
    barrier = context.Barrier(3)
    rivals = [
        context.Process(target=fleet.add_links, args=(server_location, barrier, name, 15))
        for name in "abc"
    ]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()
    links = app.get_note(AL, "contested").links
    assert sorted(links) == sorted(f"{name}{n}" for name in "abc" for n in range(15))
