"""No call into Qdrant is large, whatever the input. benchmarks/speed.py has the times."""

import json
import random
import shutil
import subprocess

import pytest
from langgraph.store.base import PutOp

from langgraph_amem.model import limits
from langgraph_amem.storage import edge, folder
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.text.passages import split
from langgraph_amem.text.terms import MAX_TERMS, document_terms, folded, query_terms
from tests.support.fakes import WordEmbeddings

AL = ("memories", "al")


class Watched:
    """A shard that keeps the name and the result of each call."""

    def __init__(self, shard):
        self._shard, self.calls = shard, []

    def __getattr__(self, name):
        def call(*arguments):
            self.calls.append((name, result := getattr(self._shard, name)(*arguments)))
            return result

        return call

    def results(self, wanted):
        return [result for name, result in self.calls if name == wanted]


def watch(store):
    backend = internals_of(store).reader.backend
    backend._shard = Watched(backend._shard)
    return backend._shard


def numbers(rng, count):
    return ",".join(str(rng.randrange(10**6)) for _ in range(count))


def han(rng, count):
    return "".join(chr(rng.randrange(0x4E00, 0x9FFF)) for _ in range(count))


@pytest.mark.parametrize("filler", [numbers, han])
def test_a_huge_text_has_bounded_terms_and_keeps_what_stands_out(filler):
    rng = random.Random(0)
    start, end = filler(rng, 20_000), filler(rng, 20_000)
    terms = document_terms(split(f"{start} checksum mismatch E4021-B {end}"))
    assert len(terms) <= MAX_TERMS
    for query in (
        "checksum mismatch",
        "e4021-b",
        start[:13],
        end[-13:].partition(",")[2] or end[-9:],
    ):
        assert query_terms(query).keys() & terms.keys(), query


def test_a_code_at_the_end_of_a_dense_log_is_found(open_store):
    rng, store = random.Random(0), open_store(embeddings=WordEmbeddings())
    log = "\n".join(f"{rng.getrandbits(32):08x} {numbers(rng, 4)}" for _ in range(5_600))
    assert len(log) > 200_000
    store.remember(AL, f"{log}\nfatal: E4021", key="log")
    store.remember(AL, "What is the plan for today?")
    assert store.flush(120)
    assert "E4021" in store.recall(AL, "What is E4021?").text


def test_a_long_text_is_read_in_pieces_with_the_same_result():
    words = [f"Wörd{number} ＡＢ-{number}" for number in range(2_000)]
    assert folded(" ".join(words)) == " ".join(map(folded, words))
    assert query_terms(" ".join(words)).keys() == set().union(*map(query_terms, words))


def test_json_with_many_parts_is_read_and_written_as_any_other():
    value = {"rows": [{"n": 2**70, "x": 0.1, "s": "猫"}] * 20_000}
    text = limits.encode_json(value, many_parts=True, sort_keys=True)
    assert text == json.dumps(value, ensure_ascii=False, sort_keys=True)
    assert limits.has_many_parts(text)
    assert limits.load_json(text) == value


def test_large_items_are_read_a_few_at_a_time(open_store, tmp_path):
    with open_store(tmp_path, embeddings=WordEmbeddings()) as store:
        store.batch(PutOp(("files",), str(n), {"x": "y" * 40_000}, index=False) for n in range(9))
    store = open_store(tmp_path, embeddings=WordEmbeddings(), worker=False)
    shard = watch(store)
    assert [item.key for item in store.search(("files",), limit=20)] == list("876543210")
    pages = [*shard.results("retrieve"), *(page for page, _ in shard.results("scroll"))]
    assert max(sum(bool(point.payload) for point in page) for page in pages) == 2


@pytest.mark.skipif(not folder.COVERS_MEMORY_MAPS, reason="only Linux syncs the log alone")
def test_the_synced_log_alone_brings_writes_back_after_a_power_cut(
    open_store, tmp_path, monkeypatch
):
    store = open_store(tmp_path / "live", embeddings=WordEmbeddings(), worker=False)
    store.put(("files",), "gone", {"n": 0})
    assert store.flush()
    subprocess.run(["cp", "-R", tmp_path / "live", tmp_path / "disk"], check=True)
    shard, synced = watch(store), []
    monkeypatch.setattr(folder, "sync_file", synced.append)
    store.put(("files",), "kept", {"n": 1})
    store.delete(("files",), "gone")
    assert store.flush()
    assert shard.results("flush") == []
    for file in filter(lambda path: path.is_file(), synced):  # Nothing else reached the disk.
        shutil.copy(file, tmp_path / "disk" / file.relative_to(tmp_path / "live"))
    after = open_store(tmp_path / "disk", embeddings=WordEmbeddings())
    assert [item.key for item in after.search(("files",), query="n")] == ["kept"]
    monkeypatch.setattr(edge, "FLUSH_POINTS", 1)
    store.put(("files",), "more", {"n": 2})
    assert store.flush()
    assert shard.results("flush")


def test_a_page_of_namespaces_reads_only_about_a_page(open_store):
    store = open_store(embeddings=WordEmbeddings(), worker=False)
    names = [("users", f"{number:03}") for number in range(300)]
    store.batch(PutOp(name, "key", {}, index=False) for name in names)
    assert store.list_namespaces(limit=1000) == names
    store.delete(names[0], "key")
    store.put(("users", "000a"), "key", {})
    shard = watch(store)
    assert store.list_namespaces(limit=10) == [("users", "000a"), *names[1:10]]
    assert store.list_namespaces(max_depth=1, limit=5) == [("users",)]
    assert sum(hit.count > 0 for found in shard.results("facet") for hit in found.hits) < 30


def test_reads_hide_what_has_expired_and_erase_nothing(open_at, skip_ahead):
    store = open_at(embeddings=WordEmbeddings(), worker=False)
    store.put(("brief",), "key", {"text": "soon gone"}, ttl=1)
    store.put(("kept",), "key", {"text": "not gone"})
    skip_ahead(2)
    assert store.list_namespaces() == [("kept",)]
    for found in (store.search(()), store.search((), query="gone")):
        assert [item.namespace for item in found] == [("kept",)]
    assert store.sweep_ttl() == 1


def test_cached_records_are_bounded_and_never_stale(open_store, monkeypatch):
    monkeypatch.setattr("langgraph_amem.storage.backend.CACHE_BYTES", 1_000)
    store = open_store(embeddings=WordEmbeddings(), worker=False)
    cached = internals_of(store).reader.backend._cache._entries
    for number in (*range(20), 19):
        store.put(AL, str(number), {"n": (fresh := random.random())}, index=False)
        assert store.get(AL, str(number)).value == {"n": fresh}
    assert 0 < len(cached) < 10
    store.forget(AL)
    assert (store.get(AL, "19"), len(cached)) == (None, 0)
