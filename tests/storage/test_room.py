"""Disk use levels off, and a full disk or a server over its quota still reads and erases."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from langgraph.store.base import PutOp
from qdrant_client import QdrantClient

from langgraph_amem import AMemStore, BackendError, export_store
from langgraph_amem.storage import edge, shard
from langgraph_amem.store.amem_store import internals_of
from tests.support.fakes import WordEmbeddings
from tests.support.servers import QDRANT_BINARY, running_qdrant, status
from tests.support.workload import busy_llm, check_settled, sentence

AL, BO = ("memories", "al"), ("memories", "bo")
MB = 2**20
SMALL_DISK = os.environ.get("AMEM_SMALL_DISK")  # An empty file system of 200 MB to 1 GB.


def opened(path, **options):
    return AMemStore(path, embeddings=WordEmbeddings(), **options)


def used(folder):
    return sum(512 * file.stat().st_blocks for file in folder.rglob("*"))


@pytest.fixture
def disk(monkeypatch):
    usage = SimpleNamespace(free=2**40)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    return usage


def test_the_log_levels_off_under_rewriting(tmp_path, monkeypatch):
    monkeypatch.setitem(shard._LOG_OPTIONS, "segment_capacity", MB)
    with opened(tmp_path, worker=False) as store:
        for round_ in range(8):  # Each writes 1 MB.
            value = {"text": str(round_) * 50_000}
            store.batch(PutOp(("files",), str(key), value, index=False) for key in range(20))
            store.flush()
            assert used(tmp_path / "shard-1/wal") < 2.5 * MB
    with opened(tmp_path) as store:
        assert store.get(("files",), "19").value == value


def test_the_space_of_deleted_points_comes_back_while_the_store_serves(tmp_path, monkeypatch):
    monkeypatch.setattr(edge, "RECLAIM_POINTS", 300)
    with opened(tmp_path, worker=False) as store:
        store.batch(PutOp(("kept",), str(key), {"n": key}) for key in range(100))
        store.batch(PutOp(("brief",), str(key), {"n": key}) for key in range(300))
        store.forget(("brief",))
    expected = {str(key): key for key in range(100)}

    class Meanwhile:
        """Between two pages of the copy, another thread writes and deletes all over the store."""

        pauses = 0

        def wait(self, seconds):
            self.pauses += 1
            ops = [PutOp(("kept",), str(key), {"n": -self.pauses}) for key in range(90, 110)]
            ops += [PutOp(("kept",), str(10 * self.pauses + n), None) for n in range(10)]
            (thread := threading.Thread(target=store.batch, args=[ops])).start()
            thread.join()
            expected.update({op.key: op.value and op.value["n"] for op in ops})

    with opened(tmp_path, worker=False) as store:
        backend, before = internals_of(store).reader.backend, used(tmp_path)
        (stopping := threading.Event()).set()
        backend.reclaim(stopping)
        assert [path.name for path in tmp_path.glob("shard-*")] == ["shard-1"]
        for _ in range(2):
            backend.reclaim(Meanwhile())
        assert [path.name for path in tmp_path.glob("shard-*")] == ["shard-2"]
        assert used(tmp_path) < before
        found = {item.key: item.value["n"] for item in store.search(("kept",), limit=200)}
        assert found == {key: n for key, n in expected.items() if n is not None}
        assert min(found.values()) < 0


@pytest.mark.parametrize("free", [100 * MB, 20 * MB])
def test_reads_go_on_beside_what_has_expired_on_a_nearly_full_disk(
    tmp_path, disk, skip_ahead, free
):
    with opened(tmp_path) as store:
        store.remember(AL, sentence(0), key="kept", kind="fact")
        store.remember(AL, sentence(1), key="expired", ttl=1)
        store.put(("files",), "refreshed", {"n": 1}, ttl=60)
        assert store.flush()
    disk.free = free
    skip_ahead(2)
    with opened(tmp_path) as store:
        assert store.get(("files",), "refreshed").value == {"n": 1}
        assert [item.key for item in store.search(("files",))] == ["refreshed"]
        assert [note.key for note in (*store.facts(AL), *store.notes(AL))] == ["kept", "kept"]
        assert store.get_note(AL, "expired") is None
        export_store(store, tmp_path.with_suffix(".jsonl"))
        assert sentence(0) in tmp_path.with_suffix(".jsonl").read_text()
        if free > 64 * MB:
            store.delete(AL, "kept")
            assert store.facts(AL) == []
        else:
            with pytest.raises(BackendError, match="nearly full"):
                store.sweep_ttl()


def test_closing_on_a_full_disk_flushes_nothing_and_loses_nothing(tmp_path, disk, caplog):
    with opened(tmp_path, worker=False) as store:
        store.put(("files",), "key", {"n": 1})
        written = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.json")}
        disk.free = 0
    assert written == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.json")}
    assert "nearly full" in caplog.text
    disk.free = 2**40
    with opened(tmp_path) as store:
        assert store.get(("files",), "key").value == {"n": 1}


FILLING = """
import contextlib, pathlib, sys
from langgraph_amem import AMemStore
from langgraph_amem.testing import InstantEmbeddings

folder = pathlib.Path(sys.argv[1])
store = AMemStore(folder / "memory", embeddings=InstantEmbeddings(64))
for user in ("al", "bo"):
    for key in range(300):
        store.put((user,), str(key), {"n": key})
store.forget(("bo",))
store.delete(("al",), "0")
store.put(("al",), "last", {"n": -1})
with contextlib.suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
    while filler.write(bytes(2**20)):
        pass
if sys.argv[2] == "close":
    store.close()
"""


@pytest.mark.skipif(not SMALL_DISK, reason="set AMEM_SMALL_DISK to a small, empty file system")
@pytest.mark.parametrize("ending", ["close", "exit"])
def test_a_disk_that_is_really_full_does_not_kill_the_process(ending):
    folder = os.path.join(SMALL_DISK, ending)
    try:
        subprocess.run([sys.executable, "-c", FILLING, folder, ending], check=True)
        os.remove(os.path.join(folder, "filler"))
        with opened(os.path.join(folder, "memory")) as store:
            assert store.list_namespaces() == [("al",)]
            assert (store.get(("al",), "0"), store.get(("al",), "last").value) == (None, {"n": -1})
    finally:
        shutil.rmtree(folder)


@pytest.fixture(params=["mock", *(["real"] if QDRANT_BINARY else [])])
def quota(request, tmp_path):
    """A server, and a function that puts it over its quota or back under it."""
    if request.param == "real":
        with running_qdrant(tmp_path) as (url, _):

            def limit(is_full):
                wanted = {"enabled": is_full, "max_disk_usage_percent": 1}
                httpx.put(f"{url}/quotas", json=wanted).raise_for_status()

            with closing(QdrantClient(url, timeout=60, check_compatibility=False)) as client:
                yield client, limit
        return
    client = QdrantClient(":memory:")
    update = client.batch_update_points

    def refuse(**request):
        raise status(507)

    yield client, lambda full: setattr(client, "batch_update_points", refuse if full else update)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_server_over_its_quota_still_erases(quota, restarts):
    client, set_full = quota
    place = {"client": client, "embeddings": WordEmbeddings()}
    store = AMemStore(**place, llm=busy_llm())
    for number in range(4):
        store.remember(AL, sentence(number), key=str(number), thread_id="thread")
    store.remember(BO, sentence(9))
    assert store.flush()
    facts = {fact.key for fact in store.notes(AL) if fact.kind == "fact"}
    set_full(True)
    with pytest.raises(BackendError, match=r"507.*raise its quota"):
        store.remember(AL, sentence(5))
    assert store.forget(BO) == 2
    store.delete(AL, "1")
    assert store.list_namespaces() == [AL]
    left = {note.key for note in store.notes(AL)}
    assert (left - facts, len(facts - left)) == ({"0", "2", "3"}, 1)
    if restarts:
        store.close()
        store = AMemStore(**place, llm=busy_llm())
    set_full(False)
    with store:
        assert store.flush(60)
        assert len(check_settled(store)) == 6
    metadata = client.get_collection("amem").config.metadata
    assert [name for name, kept in metadata.items() if kept] == ["langgraph_amem"]
