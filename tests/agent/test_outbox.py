"""Turns' notes while the server is away or hung."""

import threading

import httpx
import pytest
from qdrant_client import QdrantClient
from qdrant_client.http.exceptions import ResponseHandlingException

from langgraph_amem import AMemStore, BackendError, calls
from langgraph_amem.model import clock
from langgraph_amem.storage import connection
from langgraph_amem.storage.backend import Where
from langgraph_amem.store import turns
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.store.arguments import Utterance
from langgraph_amem.testing import InstantEmbeddings
from langgraph_amem.worker import tuning
from tests.support.workload import wait_until

AL, BO = ("memories", "al"), ("memories", "bo")
pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect")


class Line:
    """One process's connection to a server that other processes can still reach."""

    def __init__(self, server):
        self._server, self.open, self.hangs = server, threading.Event(), False
        self.refuses = lambda arguments: False
        self.open.set()

    def __getattr__(self, name):
        target = getattr(self._server, name)

        def call(*arguments, **keywords):
            if not self.open.wait(60 if self.hangs else 0) or self.refuses(keywords):
                raise ResponseHandlingException(httpx.ConnectError("Connection refused"))
            with _one_at_a_time:
                return target(*arguments, **keywords)

        return call if callable(target) else {}


_one_at_a_time = threading.Lock()  # Local mode is not thread-safe.


@pytest.fixture
def connect(open_store, monkeypatch):
    monkeypatch.setattr(connection, "RETRY_PAUSES", (0.001,))
    monkeypatch.setattr(turns, "OUTBOX_PAUSES", (0.02,))
    monkeypatch.setattr(turns, "OUTBOX_CLOSE_SECONDS", 0.05)
    server = QdrantClient(":memory:")

    def connected(opener=open_store):
        line = Line(server)
        return line, opener(client=line, embeddings=InstantEmbeddings(32), worker=False)

    return connected


def turn(store, namespace, text, *, key=None, reply=None, draft=False, seconds=60):
    """Returns the error that the turn would log, if any."""
    began = clock.to_datetime(clock.now())
    said = Utterance(namespace=namespace, text=text, reply=reply, key=key or text, at=began)
    with calls.within(seconds):
        return internals_of(store).turns.outbox.submit(said, draft=draft).outcome.exception(90)


def texts(store, namespace):
    return [note.text for note in store.notes(namespace)]


def come_back(line, store):
    line.open.set()
    wait_until(lambda: not store.status().unsent and store.status().reachable)


@pytest.mark.parametrize("hangs", [False, True], ids=["away", "hung"])
def test_notes_wait_are_counted_and_are_written_in_order(connect, monkeypatch, hangs):
    line, store = connect()
    assert turn(store, AL, "before") is None
    assert store.status().pending == 1
    line.hangs = hangs
    line.open.clear()
    assert isinstance(turn(store, AL, "one", seconds=0.05), BackendError)
    assert "is kept" in str(turn(store, AL, "two", draft=True))
    turn(store, AL, "two", reply="Done.")
    turn(store, BO, "other")
    turn(store, AL, "three")
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "STATUS_SECONDS", 0.05)
        status = store.status()
    assert (status.unsent, status.dropped, status.reachable, status.pending) == (4, 0, False, 1)
    assert "Qdrant" in status.last_error
    assert not store.flush(0.01 if hangs else None)

    come_back(line, store)
    assert (texts(store, AL), texts(store, BO)) == (["before", "one", "two", "three"], ["other"])
    assert store.get_note(AL, "two").reply == "Done."


def test_the_oldest_notes_are_dropped_past_the_bound_and_the_rest_at_close(
    connect, monkeypatch, caplog
):
    monkeypatch.setattr(turns, "OUTBOX_NOTES", 3)
    line, store = connect()
    line.open.clear()
    for number in range(7):
        turn(store, AL, str(number))
    assert (store.status().unsent, store.status().dropped) == (3, 4)
    come_back(line, store)
    assert texts(store, AL)[1:] == ["5", "6"]  # The first may have been in the middle of a try.

    line.open.clear()
    turn(store, AL, "last")
    store.close()
    assert "closed before the server was back" in caplog.text


def test_a_user_who_is_forgotten_meanwhile_is_not_brought_back(connect, skip_ahead):
    (line, store), (_, elsewhere) = connect(), connect()
    users = [("memories", name) for name in ("here", "elsewhere", "deleted", "kept")]
    line.open.clear()
    for user in users:
        turn(store, user, "secret")
    with pytest.raises(BackendError):
        store.forget(users[0])
    elsewhere.forget(users[1])
    with pytest.raises(BackendError):
        store.delete(users[2], "secret")
    turn(store, users[1], "said afterwards")
    come_back(line, store)
    assert [texts(store, user) for user in users] == [[], ["said afterwards"], [], ["secret"]]
    assert store.list_namespaces() == [users[1], users[3]]

    def ledger():
        return repr(list(store._engine.records.scan(Where(kinds=("ledger",)))))

    assert "elsewhere" not in ledger() and "value='{}'" not in ledger()
    skip_ahead(25 * 60)
    store._engine.forgotten.prune()
    assert "value='{}'" in ledger()


def test_a_waiting_draft_does_not_replace_the_turn_that_another_process_finished(connect):
    (line, store), (_, elsewhere) = connect(), connect()
    line.open.clear()
    turn(store, AL, "Refund me", draft=True)
    turn(elsewhere, AL, "Refund me", reply="Refunded.")
    come_back(line, store)
    assert store.get_note(AL, "Refund me").reply == "Refunded."


def test_a_note_that_the_server_never_takes_holds_up_no_other_user(connect):
    line, store = connect()
    line.refuses = lambda arguments: "too large" in str(arguments)
    turn(store, AL, "too large")
    turn(store, BO, "fine")
    wait_until(lambda: store.status().unsent == 1)
    assert texts(store, BO) == ["fine"]
    store.forget(AL)


def test_bad_input_is_refused_and_not_kept(connect):
    _, store = connect()
    assert isinstance(turn(store, AL, " "), ValueError)
    assert (store.status().unsent, store.status().dropped) == (0, 0)


@pytest.mark.anyio
async def test_notes_also_wait_for_a_server_that_is_away_at_the_first_open(connect):
    line, store = connect(AMemStore)  # In an event loop, the open is left to the first call.
    line.open.clear()
    assert isinstance(turn(store, AL, "first"), BackendError)
    assert (store.status().unsent, store.status().reachable) == (1, False)
    come_back(line, store)
    assert texts(store, AL) == ["first"]
    await store.aclose()
