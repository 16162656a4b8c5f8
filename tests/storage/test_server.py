"""The client path: on local mode with injected faults, and on a real server."""

import http.server
import itertools
import json
import logging
import os
import threading
import traceback
from collections import Counter
from contextlib import closing, nullcontext, suppress
from types import SimpleNamespace

import httpx
import pytest
from langgraph.store.base import PutOp
from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException

from langgraph_amem import AMemStore, BackendError, EmbedderMismatchError, StoreFormatError, reindex
from langgraph_amem.calls import within
from langgraph_amem.model.limits import MAX_INDEXED_TEXTS
from langgraph_amem.model.record import Record
from langgraph_amem.storage import connection
from langgraph_amem.storage.backend import Swap
from langgraph_amem.storage.records import point_of
from langgraph_amem.store.amem_store import internals_of
from tests.support.fakes import WordEmbeddings
from tests.support.servers import QDRANT_URL, needs_server, status
from tests.support.workload import busy_llm, check_settled, sentence, wait_until

AL = ("memories", "al")
SECRET = "sk-very-secret"
CALLS = (
    "info", "collection_exists", "get_aliases", "get_collection", "create_collection",
    "delete_collection", "update_collection_aliases", "retrieve", "batch_update_points", "upsert",
    "delete", "scroll", "query_batch_points", "count", "facet", "get_collections",
    "update_collection",
)  # fmt: skip


FAULTS = {
    "timeout": ResponseHandlingException(httpx.ReadTimeout("timed out")),
    "429": ResourceExhaustedResponse("slow down", 1),
    "503": status(503),
}


def faulty_client(fault):
    """Local mode. `fault(method, applied)` may raise before each call and after it."""
    client = QdrantClient(":memory:")

    def wrap(name, method):
        def call(*args, **kwargs):
            fault(name, False)
            result = method(*args, **kwargs)
            fault(name, True)
            return result

        setattr(client, name, call)

    for name in CALLS:
        wrap(name, getattr(client, name))
    return client


@pytest.fixture(autouse=True)
def no_pauses(request, monkeypatch):
    if "server_location" not in request.fixturenames:
        monkeypatch.setattr(connection, "RETRY_PAUSES", (0,) * len(connection.RETRY_PAUSES))
        monkeypatch.setattr(connection, "BUSY_PAUSES", (0,) * len(connection.BUSY_PAUSES))


@pytest.mark.parametrize("after", [False, True], ids=["request lost", "reply lost"])
@pytest.mark.parametrize("error", FAULTS.values(), ids=FAULTS)
def test_every_call_fails_once_and_all_takes_effect_once(open_store, error, after):
    tries, armed = Counter(), False

    def every_other(method, applied):
        if armed and applied == after:
            tries[threading.get_ident()] += 1
            if tries[threading.get_ident()] % 2:
                raise error

    store = open_store(
        client=faulty_client(every_other), embeddings=WordEmbeddings(), llm=busy_llm()
    )
    armed, bo = True, ("memories", "bo")
    for number in range(5):
        store.remember(AL, sentence(number), thread_id="thread")
        store.remember(bo, sentence(10 + number), key=str(number % 3))
    store.delete(bo, "0")
    assert store.flush()
    assert len(check_settled(store, unerased=[AL])) == 2 * (5 + 2)
    assert store.status().errors == 0
    assert sentence(4) in store.recall(AL, sentence(4)).text
    assert store.forget(bo) == 4


def test_a_write_that_arrives_late_undoes_nothing(open_store):
    client, requests = QdrantClient(":memory:"), []
    send = client.batch_update_points
    client.batch_update_points = lambda **request: requests.append(request) or send(**request)
    with AMemStore(client=client, embeddings=WordEmbeddings(), worker=False) as store:
        for value in ("first", "second", "third"):
            store.put(("files",), "kept", {"value": value})
        for request in requests:
            send(**request)
        assert store.get(("files",), "kept").value == {"value": "third"}


def test_a_server_outage_is_an_error_and_work_resumes_after_it(open_store, quick_retries):
    down = threading.Event()

    def refuse(method, applied):
        if down.is_set():
            raise ResponseHandlingException(httpx.ConnectError("Connection refused"))

    llm = busy_llm()
    answer = llm.script
    llm.script = lambda messages: (len(llm.prompts) == 1 and down.set()) or answer(messages)
    client = faulty_client(refuse)
    app = open_store(client=client, embeddings=WordEmbeddings(), worker=False)
    app.remember(AL, sentence(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("langgraph_amem.worker.tuning.LEASE_SECONDS", 1.0)
        patch.setattr("langgraph_amem.worker.tuning.POLL_SECONDS", 0.01)
        open_store(client=client, embeddings=WordEmbeddings(), llm=llm, evolve_after=0.01)
        wait_until(down.is_set)
        with pytest.raises(BackendError, match=r"Connection refused.*running and reachable"):
            app.remember(AL, sentence(1))
        down.clear()
        assert app.flush(60)
    assert len(check_settled(app, unerased=[AL])) == 2


@pytest.mark.parametrize("fault", ["hang", "refuse", "hang on writes"])
def test_a_call_with_a_deadline_gives_up_and_later_ones_do_not_wait_again(open_store, fault):
    down, released, asked = threading.Event(), threading.Event(), []

    def misbehave(method, applied):
        spared = fault == "hang on writes" and method not in ("batch_update_points", "delete")
        if down.is_set() and not (applied or spared):
            asked.append(method)
            if fault == "refuse":
                raise ResponseHandlingException(httpx.ConnectError("Connection refused"))
            released.wait()

    client = faulty_client(misbehave)
    store = open_store(client=client, embeddings=WordEmbeddings(), worker=False)
    backend = internals_of(store).reader.backend
    backend._connection._lock = nullcontext()  # A real server's calls do not queue.
    record = Record(("files",), "key", "stamp", "item", 0, 0, 0, value="{}")

    def write(seconds):
        with within(seconds), suppress(BackendError):
            return backend.swap([Swap(point_of(record, {}), None)]) is not None

    down.set()
    assert not write(0.2)
    assert not any(write(60) for _ in range(20))
    assert asked.count("batch_update_points") <= 1 + len(connection.RETRY_PAUSES)
    down.clear()
    wait_until(lambda: write(60))
    released.set()


def test_local_mode_is_known_by_the_clients_public_options(tmp_path):
    clients = QdrantClient(":memory:"), QdrantClient(path=str(tmp_path))
    remote = QdrantClient("http://127.0.0.1:1", check_compatibility=False)  # It is never called.
    found = [connection.Connection(each, None, None).is_local for each in (*clients, remote)]
    assert found == [True, True, False]


def test_a_bad_request_is_not_sent_again(open_store):
    tries = []

    def refuse(method, applied):
        if method == "batch_update_points":
            tries.append(method)
            raise status(400)

    store = open_store(client=faulty_client(refuse), embeddings=WordEmbeddings())
    with pytest.raises(BackendError, match="HTTP 400 injected"):
        store.remember(AL, sentence(0))
    assert len(tries) == 1


def test_a_reindex_cut_off_after_any_call_leaves_a_whole_store_and_compact_drops_the_rest():
    def cut_off_after(number):
        calls = None

        def die(method, applied):
            if calls and applied and next(calls) == number:
                raise KeyboardInterrupt

        client = faulty_client(die)
        with AMemStore(client=client, embeddings=WordEmbeddings(64), worker=False) as store:
            store.remember(AL, sentence(0), key="note")
        calls, interrupted = itertools.count(), False
        try:
            reindex(client=client, embeddings=WordEmbeddings(48))
        except KeyboardInterrupt:
            interrupted = True
        calls = None
        try:
            store = AMemStore(client=client, embeddings=WordEmbeddings(48))
        except EmbedderMismatchError:
            store = AMemStore(client=client, embeddings=WordEmbeddings(64))
        with store:
            assert [item.key for item in store.search(AL, query="locker")] == ["note"]
            store.compact()
        assert len(client.get_collections().collections) == 1
        return interrupted

    assert len(list(itertools.takewhile(cut_off_after, itertools.count()))) > 10


def test_an_old_server_is_told_what_it_needs():
    client = QdrantClient(":memory:")
    client.info = lambda: SimpleNamespace(version="1.9.7")
    with pytest.raises(StoreFormatError, match=r"version 1\.9\.7\. Upgrade it to 1\.19 or later"):
        AMemStore(client=client, embeddings=WordEmbeddings())
    assert client.get_collections().collections == []


@pytest.mark.parametrize("name", ["amem", "amem-v1"])
def test_someone_elses_collection_is_refused(name):
    client = QdrantClient(":memory:")
    client.create_collection(name, models.VectorParams(size=2, distance=models.Distance.DOT))
    with pytest.raises(StoreFormatError, match="not a memory store"):
        AMemStore(client=client, embeddings=WordEmbeddings())
    assert client.get_aliases().aliases == []


@pytest.fixture
def indiscreet_server():
    """Refuses every request, and quotes the key that it was sent."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(403)
            self.end_headers()
            self.wfile.write(json.dumps({"error": f"Bad key {self.headers['api-key']}"}).encode())

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
@pytest.mark.parametrize("key", [SECRET, f"{SECRET}\n"])
def test_a_key_reaches_no_error_and_no_log(indiscreet_server, caplog, key):
    caplog.set_level(logging.DEBUG)
    url = f"http://al:{SECRET}@{indiscreet_server}"
    with pytest.raises((BackendError, ValueError), match="api_key") as caught:
        AMemStore(url=url, api_key=key, embeddings=WordEmbeddings())
    assert caught.value.__context__ is None
    assert SECRET not in "".join([*traceback.format_exception(caught.value), caplog.text])


@pytest.mark.anyio
async def test_a_key_reaches_no_repr(indiscreet_server):
    store = AMemStore(url=f"http://al:{SECRET}@{indiscreet_server}", api_key=SECRET)  # not yet open
    assert SECRET not in f"{store!r} {vars(store)}"


@pytest.fixture
def admin():
    with closing(QdrantClient(url=QDRANT_URL, check_compatibility=False, timeout=60)) as client:
        yield client


@needs_server
def test_the_collection_has_a_tenant_index_and_keeps_its_settings(server_location, admin):
    replicas, name = int(os.environ.get("QDRANT_REPLICAS", "1")), server_location["collection"]
    server_location["collection_options"]["shard_number"] = 2
    with AMemStore(**server_location, embeddings=WordEmbeddings()) as left_open:
        for _ in range(2):
            info = admin.get_collection(name)
            params = info.config.params
            assert info.payload_schema["namespace"].params.is_tenant
            assert (params.shard_number, params.replication_factor) == (2, replicas)
            assert params.write_consistency_factor == replicas // 2 + 1
            assert info.config.strict_mode_config.unindexed_filtering_retrieve is False
            reindex(url=QDRANT_URL, collection=name, embeddings=WordEmbeddings(48))
        with pytest.raises(BackendError, match=r"reindexed .* open it again"):
            left_open.remember(AL, sentence(0))
    names = [each.name for each in admin.get_collections().collections]
    assert [each for each in names if each.startswith(name)] == [f"{name}-v3"]


@needs_server
def test_the_largest_points_fit(server_location, open_store):
    store = open_store(**server_location, embeddings=WordEmbeddings(3072))
    long = " ".join(f"Line {number} of the log says all is well." for number in range(3_000))
    store.remember(AL, long, reply=f"{long} The cause is E4021.", key="log")
    parts = [f"part {number}" for number in range(MAX_INDEXED_TEXTS)]
    store.put(("files",), "parts", {"parts": parts}, index=["parts[*]"])
    assert store.flush()
    assert store.status().errors == 0
    assert [hit.note.key for hit in store.recall(AL, "What is E4021?").hits] == ["log"]
    assert store.search(("files",), query="part 255")[0].score == pytest.approx(1, abs=1e-4)


@needs_server
def test_only_the_tenant_index_builds_graphs_and_an_older_collection_is_mended(
    server_location, admin
):
    name = server_location["collection"]

    def with_graphs():
        indexes = admin.get_collection(name).payload_schema.items()
        return {
            f for f, index in indexes if getattr(index.params, "enable_hnsw", None) is not False
        }

    with AMemStore(**server_location, embeddings=WordEmbeddings(), worker=False) as store:
        store.remember(AL, sentence(0), key="note")
    assert with_graphs() == {"namespace"}
    for field, schema in {"marks": "keyword", "created": "integer"}.items():
        admin.create_payload_index(name, field, schema)  # As formats 1 and 2 made them.
    assert with_graphs() == {"namespace", "marks", "created"}
    with AMemStore(**server_location, embeddings=WordEmbeddings(), worker=False) as store:
        assert with_graphs() == {"namespace"}
        assert [note.key for note in store.notes(AL)] == ["note"]


@needs_server
def test_a_search_across_users_reaches_each_users_graph(server_location, admin, open_store):
    server_location["collection_options"] |= {
        "hnsw_config": models.HnswConfigDiff(m=0, payload_m=4, full_scan_threshold=10),
        "optimizers_config": models.OptimizersConfigDiff(
            indexing_threshold=1, default_segment_number=1
        ),
        "shard_number": 1,
    }
    store = open_store(**server_location, embeddings=WordEmbeddings(384), worker=False)
    places = [(("files", str(user)), f"u{user}k{key}") for user in range(4) for key in range(40)]
    store.batch(PutOp(namespace, key, {"text": key}, index=["text"]) for namespace, key in places)
    collection = server_location["collection"]
    wait_until(lambda: admin.get_collection(collection).status == models.CollectionStatus.GREEN)
    for _, key in places[::20]:
        assert store.search(("files",), query=key, limit=1)[0].score == pytest.approx(1, abs=1e-4)
