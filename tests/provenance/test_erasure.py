"""What is erased is gone: from the prompt, from other notes, and from the disk."""

import re
import threading

import pytest

from langgraph_amem import Step, user_namespace
from langgraph_amem.storage.backend import Where
from tests.support.agents import AL, given
from tests.support.evolvers import evolver, fact_finder
from tests.support.fakes import WordEmbeddings
from tests.support.notes import (
    EASTERN,
    PACIFIC,
    UNRELATED,
    everything,
    facts,
    on_disk,
    settled,
    tell,
)

SECRET = "zanzibar"


def parrot(shown):
    """Spreads the secret from wherever it sees it, be that a text, a context or a tag."""
    seen = SECRET in str(shown).lower()
    new, ids = shown["new_note"]["text"], [note["id"] for note in shown["older_notes"]]
    words = (
        {"tags": [SECRET], "context": f"Has to do with {SECRET}"} if seen else {"tags": ["trip"]}
    )
    fact = {"quote": "fly to Zanzibar", "fact": "User will fly to Zanzibar", "subject": "trip"}
    return {
        **words,
        "links": ids,
        "revisions": [{"id": id_, **words} for id_ in ids],
        "facts": [fact] if "Zanzibar" in new else [],
    }


ERASERS = {
    "delete": lambda store, skip: store.delete(AL, "secret"),
    "overwrite": lambda store, skip: store.remember(AL, "Thanks", key="secret"),
    "overwrite with a plain item": lambda store, skip: store.put(AL, "secret", {}, index=False),
    "expire": lambda store, skip: skip(minutes=61),
}


@pytest.mark.parametrize("how", ERASERS)
def test_an_erased_note_takes_its_words_along(open_at, skip_ahead, how):
    store = open_at(llm=evolver(parrot), embeddings=WordEmbeddings())
    [first] = settled(store, "I need a new passport")
    settled(store, "I fly to Zanzibar", key="secret", ttl=60)
    *_, last = settled(store, *(f"Pack item{n} for the hike" for n in range(9)))
    assert SECRET in store.get_note(AL, first.key).context
    assert (SECRET in last.context, "secret" in last.links) == (True, False)
    ERASERS[how](store, skip_ahead)
    assert SECRET not in everything(store)
    assert not any("secret" in note.links for note in store.notes(AL))
    assert store.get_note(AL, first.key).tags == ("trip",)
    assert store.recall(AL, SECRET).hits == ()
    assert store.flush(60)
    assert store.status().errors == 0


def test_erasing_one_note_of_a_stretch_spares_what_did_not_draw_on_it(open_store, tmp_path):
    def describe(shown):
        text = shown["new_note"]["text"]
        fact = {"quote": text, "fact": "Flies to Zanzibar and Lima"}  # Rejected, with its words.
        added = {"Pack two socks": " for Africa", "Pack five socks": f" in {SECRET}"}
        return {"summary": text + added.get(text, ""), "facts": [fact]}

    store = open_store(tmp_path, llm=evolver(describe), embeddings=WordEmbeddings())
    texts = ["I fly to Zanzibar", *(f"Pack {n} socks" for n in ("two", "three", "four", "five"))]
    secret, *others = settled(store, *texts, thread_id="t")
    store.close()
    store = open_store(tmp_path, embeddings=WordEmbeddings(), worker=False)
    store.delete(AL, secret.key)
    # The next turn may paraphrase it, and the last took a word from it.
    left = [store.get_note(AL, note.key).summary for note in others]
    assert left == ["", "Pack three socks", "Pack four socks", ""]
    assert SECRET not in repr(list(store._engine.records.scan(Where(AL)))).lower()
    assert store.status().pending == 2


def test_a_fact_lasts_as_long_as_one_source(open_store):
    store = open_store(llm=fact_finder(PACIFIC))
    first, second = tell(store, "I'm on Pacific time", "Still on Pacific time")
    store.delete(AL, first.key)
    assert [source.key for source in facts(store)[PACIFIC[1]].sources] == [second.key]
    store.delete(AL, second.key)
    assert store.list_namespaces() == []


def test_erasing_the_middle_of_a_chain_revives_nothing(open_store):
    central = ("now on Central", "User is on Central time", "time zone")
    store = open_store(llm=fact_finder(PACIFIC, EASTERN, central))
    _, middle, last = tell(store, "I'm on Pacific time", "I moved to Eastern", "I'm now on Central")
    store.delete(AL, middle.key)
    assert list(facts(store)) == [central[1]]
    store.delete(AL, last.key)
    assert "Pacific" in given(store, UNRELATED)


@pytest.mark.parametrize("erased", ["the note", "its neighbour", "the user"])
def test_erasing_while_a_job_runs(open_at, erased):
    called, release = threading.Event(), threading.Event()

    def slow(shown):
        if shown["older_notes"]:
            called.set()
            release.wait(60)
        return parrot(shown)

    store = open_at(llm=evolver(slow), embeddings=WordEmbeddings())
    notes = [("secret", "I fly to Zanzibar"), ("other", "I need a new passport")]
    for key, text in notes if erased == "its neighbour" else reversed(notes):
        store.remember(AL, text, key=key)
        store.flush(0.01)
    assert called.wait(60)
    store.forget(AL) if erased == "the user" else store.delete(AL, "secret")
    release.set()
    assert store.flush(60)
    store.close()  # which waits for the job
    store = open_at(embeddings=WordEmbeddings())
    assert SECRET not in everything(store)
    assert [(n.key, n.links) for n in store.notes(AL)] == [("other", ())] * (erased != "the user")


def test_forget_erases_one_user_only(open_at):
    store = open_at(embeddings=WordEmbeddings())
    users = ["john_doe", "john-doe", "john_doe2", "john.doe@example.com"]
    for user in users:
        store.remember(user_namespace(user), "I like tea")
        store.put((*user_namespace(user), "settings"), "k", {}, index=False)
    assert store.forget(user_namespace("john_doe")) == 2
    assert store.list_namespaces(max_depth=2) == sorted(map(user_namespace, users[1:]))


def test_compact_takes_erased_text_off_the_disk(open_store, tmp_path):
    store = open_store(tmp_path, llm=evolver(parrot))
    quimby = user_namespace("quimby")
    store.remember(quimby, "I collect xylophones", reply="Lovely xylophones")
    kept, secret = settled(store, "I need a new passport", "I fly to Zanzibar")
    store.forget(quimby)
    store.delete(AL, secret.key)
    before, erased = everything(store), [SECRET, "quimby", "xylophone"]
    assert all(on_disk(tmp_path, word) for word in erased)
    store.compact()
    assert not any(on_disk(tmp_path, word) for word in erased)
    assert on_disk(tmp_path, "passport")
    store.close()
    store = open_store(tmp_path)
    assert everything(store) == before
    assert [hit.note.key for hit in store.recall(AL, "my passport").hits] == [kept.key]


def test_redact_runs_before_anything_is_stored_embedded_or_sent(open_store, tmp_path):
    card, embedded = "4111111111111111", []

    class Watching(WordEmbeddings):
        def embed_query(self, text):
            embedded.append(text)
            return super().embed_query(text)

    llm = evolver()
    store = open_store(
        tmp_path, llm=llm, embeddings=Watching(), redact=lambda t: re.sub(r"\d{16}", "[card]", t)
    )
    at_the_cut = Step("charge", card, "x" * 656 + card + "y" * 2_000)
    note = store.remember(
        AL, f"Use {card}", reply=card, speaker=card, metadata={"a": [card]}, steps=[at_the_cut]
    )
    store.feedback(AL, note.key, "worked", comment=card)
    store.put(AL, "put", {"content": f"Card {card}"})
    store.put(("plain",), "put", {"nested": {"card": card}})
    assert store.flush(60)
    assert note.text == "Use [card]"
    assert card[:6] not in repr([embedded, llm.prompts])
    assert on_disk(tmp_path, "[card]")
    assert not on_disk(tmp_path, card[:8])


def test_rewriting_a_key_does_not_pile_up_work(open_store):
    store = open_store(embeddings=WordEmbeddings(), worker=False)
    for n in range(50):
        store.put(AL, "profile", {"content": f"version {n}"})
    assert len(store._engine.records.get(AL, "profile").job.stale) <= 4
