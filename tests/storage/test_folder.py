"""A folder is opened only if it is a sound store, and a full disk is an error."""

import json
import os
import shutil
import subprocess
import zlib
from contextlib import suppress
from types import SimpleNamespace

import pytest

from langgraph_amem import AMemError, AMemStore, BackendError, StoreFormatError
from langgraph_amem.storage import edge
from langgraph_amem.worker import tuning
from tests.support.crashes import Operation, kill_during
from tests.support.evolvers import evolver
from tests.support.fakes import WordEmbeddings
from tests.support.workload import busy_llm, check_settled, sentence, wait_until

AL = ("memories", "al")


def opened(path, **options):
    return AMemStore(path, embeddings=WordEmbeddings(), **options)


def contents(folder):
    """Each file's size and checksum."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: (file.stat().st_size, checksum(file)) for file in files}


def checksum(file):
    """Of the data and where it is. The holes of a sparse file, some 200 MB a store, are skipped."""
    total = end = 0
    with file.open("rb", buffering=0) as stream, suppress(OSError):  # It says that no data is left.
        while True:
            start = stream.seek(end, os.SEEK_DATA)
            end = stream.seek(start, os.SEEK_HOLE)
            data = os.pread(stream.fileno(), end - start, start)
            total = zlib.crc32(b"%d %b" % (start, data), total)
    return total


def refuses(folder, message):
    before = contents(folder)
    with pytest.raises(StoreFormatError, match=message):
        opened(folder)
    assert contents(folder) == before


@pytest.fixture(scope="module", params=["closed", "killed"])
def original(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param)
    operations = [Operation("write", AL, str(number), sentence(number)) for number in range(5)]
    operations = [Operation("open"), *operations, Operation("flush")]
    operations += [Operation("close")] if request.param == "closed" else []
    kill_during({"path": path}, operations, len(operations), 0)
    return path


@pytest.fixture
def folder(original, tmp_path):
    subprocess.run(["cp", "-R", original, tmp_path / "copy"], check=True)  # keeps files sparse
    return tmp_path / "copy"


def one(folder, pattern):
    return next(folder.glob(pattern))


def edit_marker(folder, **fields):
    marker = folder / "amem.json"
    marker.write_text(json.dumps({**json.loads(marker.read_text()), **fields}))


DAMAGE = {
    "empty marker": lambda f: (f / "amem.json").write_text(""),
    "marker of another shape": lambda f: (f / "amem.json").write_text('{"format": 1}'),
    "marker names another shard": lambda f: edit_marker(f, generation=7),
    "no log": lambda f: shutil.rmtree(f / "shard-1/wal"),
    "no segments": lambda f: shutil.rmtree(f / "shard-1/segments"),
    "no vectors": lambda f: one(f, "**/vector_storage-dense/vectors/chunk_0.mmap").unlink(),
    "cut page": lambda f: os.truncate(one(f, "**/payload_storage/page_0.dat"), 5_000),
    "garbled settings": lambda f: one(f, "**/segment.json").write_bytes(b"\xff\x00{"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_store_is_refused_untouched(folder, damage):
    damage(folder)
    refuses(folder, "is damaged .* Restore it from a backup")


def test_a_newer_store_is_refused_untouched(tmp_path):
    (tmp_path / "amem.json").write_text('{"format": 99, "embedder": "of another shape"}')
    refuses(tmp_path, "format 99.*pip install -U")


def test_what_is_not_a_store_is_refused_untouched(tmp_path):
    (tmp_path / "shard-1").mkdir()
    (tmp_path / "shard-1" / "thesis.tex").write_text("Years of work")
    refuses(tmp_path, "not a memory store")
    with pytest.raises(StoreFormatError, match="is a file"):
        opened(tmp_path / "shard-1" / "thesis.tex")


def test_a_copy_of_a_sound_store_opens_again_and_again(folder):
    for _ in range(2):  # Qdrant removes some files when it loads
        kill_during({"path": folder}, [Operation("open")], 1, 0)
    with opened(folder) as store:
        assert len(check_settled(store)) == 10


def test_running_out_of_file_handles_is_not_called_damage(folder, monkeypatch):
    def load(path):
        raise Exception("Service runtime error: IO Error: Too many open files (os error 24)")

    with monkeypatch.context() as patch:
        patch.setattr(edge.edge, "EdgeShard", SimpleNamespace(load=load))
        with pytest.raises(BackendError, match="Too many open files"):
            opened(folder)
    with opened(folder) as store:
        assert store.get_note(AL, "4").text == sentence(4)


@pytest.fixture
def disk(monkeypatch):
    usage = SimpleNamespace(free=2**40)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    return usage


def test_a_nearly_full_disk_refuses_writes_and_serves_the_rest(tmp_path, disk):
    with opened(tmp_path) as store:
        store.remember(AL, sentence(0), key="kept")
        store.put(("files", "bo"), "big", {"text": "to make room"})
        store.flush()
        disk.free = 100 * 2**20
        for write in (lambda: store.remember(AL, sentence(1)), store.compact):
            with pytest.raises(BackendError, match="nearly full: 100 MB free"):
                write()
        assert sentence(0) in store.recall(AL, sentence(0)).text
        assert store.forget(("files",)) == 1
    disk.free = 2**20
    with pytest.raises(BackendError, match="nearly full"):
        opened(tmp_path)
    disk.free = 2**40
    with opened(tmp_path) as store:
        assert [note.key for note in store.notes(AL)] == ["kept"]


def test_jobs_wait_out_a_full_disk_without_spending_on_the_llm(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(tuning, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(tuning, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(tuning, "OUTAGE_PAUSE_SECONDS", (0.01, 600))
    filling = [100 * 2**20]

    def fill_the_disk(shown):
        disk.free = filling.pop() if filling else disk.free
        return {"context": "A locker"}

    with opened(tmp_path, llm=evolver(fill_the_disk), evolve_after=0.01) as store:
        store.remember(AL, sentence(0), key="note")
        wait_until(lambda: store.status().errors > tuning.OUTAGE_FAILURES)
        assert not store.flush()
        status = store.status()
        assert (status.pending, status.failed) == (1, 0)
        assert status.llm_calls <= tuning.OUTAGE_FAILURES + 2
        assert "nearly full" in status.last_error
        disk.free = 2**40
        store.retry_failed()
        assert store.flush(60)
        assert store.get_note(AL, "note").context == "A locker"


def test_opens_of_one_path_share_it_until_the_last_closes(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "memory", target_is_directory=True)
    first, second = (opened(tmp_path / name, llm=busy_llm()) for name in ("memory", "link"))
    first.remember(AL, sentence(0), key="note")
    first.close()
    first.close()
    with pytest.raises(AMemError, match="closed"):
        first.get_note(AL, "note")
    assert second.flush()
    assert second.get_note(AL, "note").context == "About q0z"
    second.close()
    kill_during({"path": tmp_path / "memory"}, [Operation("open")], 1, 0)  # the lock is free


def test_a_second_open_with_other_options_is_refused(tmp_path):
    with opened(tmp_path) as store:
        with pytest.raises(ValueError, match=r"already open .* another llm, worker"):
            opened(tmp_path, llm=busy_llm(), worker=False)
        assert store.remember(AL, sentence(0)).text == sentence(0)
