"""How many requests the work takes on a server, and that saving them changes no result."""

import time

from msgspec.structs import replace

from langgraph_amem.evolution import index
from langgraph_amem.storage.backend import Listing, Order, Search, Where
from langgraph_amem.storage.reader import point_id
from langgraph_amem.storage.workspace import Workspace
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.text.terms import query_terms
from langgraph_amem.worker import tuning
from tests.support.fakes import WordEmbeddings
from tests.support.servers import CountingClient
from tests.support.workload import busy_llm, check_settled, sentence, wait_until

AL, BO = ("memories", "al"), ("memories", "bo")


def test_one_fetch_answers_searches_listings_and_reads(open_at):
    store = open_at(embeddings=WordEmbeddings(), worker=False)
    for key in ("ferry", "cello", "garlic"):
        store.remember(AL, f"All about the {key}", key=key)
    store.remember(BO, "The cello again", key="other")
    reader, own = internals_of(store).reader, Where(AL)
    fetched = reader.fetch(
        [
            Search("terms", query_terms("cello"), own, 5),
            Search("terms", {}, own, 5),
            Listing(own, 2, Order("created", descending=True)),
            Listing.of([]),
            Listing.of([point_id(AL, "ferry"), point_id(AL, "absent")], vectors=True),
            Search("terms", query_terms("cello"), Where(BO), 5, records=False),
        ]
    )
    keys = [[note.key for note in fetched.live(ids).values()] for ids in fetched.scores]
    assert keys == [["cello"], [], ["garlic", "cello"], [], ["ferry"], []]
    assert fetched.scores[0][point_id(AL, "cello")] > 0
    assert list(fetched.scores[5]) == [point_id(BO, "other")]
    assert [len(each["dense"][0]) for each in fetched.vectors.values()] == [64]


def test_a_note_is_written_in_two_requests(open_store):
    client = CountingClient()
    store = open_store(client=client, embeddings=WordEmbeddings(), worker=False)
    with client.counting() as requests:
        store.remember(AL, "My locker is 214", reply="Noted.", thread_id="thread")
    assert requests == ["batch_update_points", "retrieve"]


def test_what_another_process_wrote_meanwhile_is_not_mistaken_for_what_was_last_seen(open_store):
    client = CountingClient()
    one, other = (
        open_store(client=client, embeddings=WordEmbeddings(), worker=False) for _ in range(2)
    )
    one.remember(AL, "My locker is 214", key="locker")
    first = one.get(AL, "locker")
    other.remember(AL, "My locker is 305", key="locker")
    assert one.get(AL, "locker").created_at == first.created_at
    other.remember(AL, "My locker is 412", key="locker")
    one.remember(AL, "My locker is 214", key="locker")
    other.delete(AL, "locker")
    one.remember(AL, "My locker is 214", key="locker")
    assert other.get_note(AL, "locker").text == "My locker is 214"


def test_a_large_folder_links_by_meaning_among_the_latest_notes(open_store, monkeypatch):
    monkeypatch.setattr(index, "COMPARED_NOTES", 2)
    store = open_store(embeddings=WordEmbeddings())
    for key in "abcd":
        store.remember(AL, f"My greyhound Rex hurt his paw {key}", key=key)
        assert store.flush()
    assert sorted(store.get_note(AL, "d").links) == ["b", "c"]


def test_background_work_takes_few_requests_for_each_note(open_store):
    client = CountingClient()
    place = {"client": client, "embeddings": WordEmbeddings()}
    app = open_store(**place, worker=False)
    for number in range(24):
        app.remember(AL, sentence(number), thread_id="thread")
    with client.counting() as requests:
        assert open_store(**place, llm=busy_llm()).flush()
    assert len(requests) < 5 * 24
    assert len(check_settled(app, unerased=[AL])) == 48


def test_an_idle_worker_asks_ever_less_often_and_still_finds_new_work(open_store, monkeypatch):
    monkeypatch.setattr(tuning, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(tuning, "QUIET_POLL_SECONDS", 0.2)
    client = CountingClient()
    place = {"client": client, "embeddings": WordEmbeddings()}
    app, worker = open_store(**place, worker=False), open_store(**place)._engine.worker
    wait_until(lambda: worker._poll_seconds == 0.2)
    began = time.monotonic()
    with client.counting() as requests:
        time.sleep(0.3)
    assert len(requests) <= 2 + (time.monotonic() - began) / 0.2
    app.remember(AL, sentence(0), key="note")
    wait_until(lambda: app.get_note(AL, "note").keywords)


def test_a_workspace_keeps_what_another_process_changed_before_its_commit(open_store):
    client = CountingClient()
    one, other = (
        open_store(client=client, embeddings=WordEmbeddings(), worker=False) for _ in range(2)
    )
    for key in "abc":
        one.remember(AL, sentence(0), key=key)
    workspace = Workspace(internals_of(one).reader)

    def comment(view):
        for key in "abc":
            if note := view.get(AL, key):
                view.update(AL, note.ref, lambda old: replace(old, comment="seen"))
        return [note and note.comment for note in (view.get(AL, key) for key in "abcd")]

    with client.counting() as requests:
        assert workspace.run(comment) == ["seen", "seen", "seen", None]
    assert requests == ["query_batch_points"]
    other.pin(AL, "a")
    other.delete(AL, "b")
    assert workspace.commit() == set()
    found = {note.key: (note.comment, note.pinned) for note in other.notes(AL)}
    assert found == {"a": ("seen", True), "c": ("seen", False)}
