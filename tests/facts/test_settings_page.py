"""A user's own view of their facts: listing, editing and forgetting them."""

import threading

import pytest
from langgraph.store.base import PutOp

from langgraph_amem import Step
from langgraph_amem.facts import forgetting
from langgraph_amem.facts.forgetting import Wording, without_clauses, without_quote
from langgraph_amem.storage import backend, reader
from langgraph_amem.storage.backend import decode
from langgraph_amem.testing import InstantEmbeddings
from tests.support.agents import AL, given
from tests.support.evolvers import evolver, fact_finder
from tests.support.notes import EASTERN, PACIFIC, UNRELATED, everything, tell

PREGNANT = ("I am pregnant", "Is pregnant.", "pregnancy")
NUTS = ("allergic to nuts", "Is allergic to nuts.", "allergy")


def held(store):
    return {fact.text: fact for fact in store.facts(AL)}


def test_facts_lists_what_holds_now(open_at, skip_ahead):
    store = open_at(llm=fact_finder(PACIFIC, EASTERN, standing=False))
    tell(store, "I'm on Pacific time", "I moved to Eastern")
    tell(store, "Desk 4 is hers", kind="fact", ttl=60)
    listed = [(fact.text, fact.standing) for fact in store.facts(AL)]
    assert listed == [(EASTERN[1], False), ("Desk 4 is hers", True)]
    skip_ahead(minutes=61)
    assert list(held(store)) == [EASTERN[1]]


def test_an_edit_holds_until_the_user_says_otherwise(open_at):
    store = open_at(llm=fact_finder(PACIFIC, EASTERN))
    tell(store, "I'm on Pacific time")
    [old] = store.facts(AL)
    new = store.edit_fact(AL, old.key, "User is on Central time")
    assert (new.subject, new.standing) == ("time zone", True)
    assert [fact.key for fact in store.facts(AL)] == [new.key]
    assert "Central" in given(store, UNRELATED)
    tell(store, "I moved to Eastern")
    assert list(held(store)) == [EASTERN[1]]


def test_an_edit_overrules_a_stated_fact_even_through_its_old_key(store):
    stated = store.remember(AL, "Ship to Oslo", kind="fact")
    store.edit_fact(AL, stated.key, "Ship to Bergen")
    store.edit_fact(AL, stated.key, "Ship to Bodø")
    assert store.flush(60)
    assert list(held(store)) == ["Ship to Bodø"]


@pytest.mark.anyio
async def test_only_a_fact_can_be_edited_or_forgotten(store):
    episode = await store.aremember(AL, "I like tea")
    fact = await store.aremember(AL, "Likes tea", kind="fact")
    with pytest.raises(ValueError, match="no fact"):
        await store.aforget_fact(AL, episode.key)
    with pytest.raises(ValueError, match="no fact"):
        await store.aedit_fact(AL, "nothing", "Likes coffee")
    with pytest.raises(ValueError, match="empty"):
        await store.aedit_fact(AL, fact.key, " ")
    assert [each.key for each in await store.afacts(AL)] == [fact.key]


def gossip(shown):
    """Repeats the news in every descriptor, once it has seen it anywhere."""
    text, knows = shown["new_note"]["text"], "pregnan" in str(shown).lower()
    facts = [
        {"quote": quote, "fact": fact, "subject": subject, "standing": True}
        for quote, fact, subject in (PREGNANT, NUTS)
        if quote in text
    ]
    words = "She is expecting, so pregnant" if knows else "About food"
    return {"summary": words, "situations": [words], "facts": facts}


def test_a_forgotten_fact_is_nowhere_and_the_rest_of_its_message_survives(open_at):
    llm = evolver(
        gossip, digest=lambda asked: "Saved that she is pregnant" * ("gnan" in str(asked))
    )
    store = open_at(llm=llm)
    [told] = tell(
        store,
        "I am pregnant and allergic to nuts",
        reply="Congratulations on the baby! I will leave out nuts. Pregnancy rules out brie.",
        steps=[Step("save", '{"diet": "pregnant", "table": 12}')],
        thread_id="t",
    )
    store.pin(AL, told.key)
    [later] = tell(store, "Find me a cheese", reply="Try cheddar. It is safe while pregnant.")
    store.forget_fact(AL, held(store)[PREGNANT[1]].key)
    for _ in ("at once", "after the notes are evolved again"):
        assert not any(word in everything(store) for word in ("pregnan", "expecting", "baby"))
        assert list(held(store)) == [NUTS[1]]
        assert store.flush(60)
    note = store.get_note(AL, told.key)
    assert (note.text, note.pinned) == ("[…] and allergic to nuts", True)
    assert note.reply == "[…] I will leave out nuts. […]"
    assert '"table": 12' in note.steps[0].arguments
    assert store.get_note(AL, later.key).reply == "Try cheddar. […]"
    store.delete(AL, told.key)
    assert store.facts(AL) == []


def test_forgetting_a_correction_does_not_bring_back_what_it_replaced(open_store):
    store = open_store(llm=fact_finder(PACIFIC, EASTERN))
    tell(store, "I'm on Pacific time, so book the dentist late", "I moved to Eastern")
    store.forget_fact(AL, store.facts(AL)[0].key)
    assert store.flush(60)
    assert [note.text for note in store.notes(AL)] == ["I'm […], so book the dentist late"]
    tell(store, "As I said, I moved to Eastern")
    assert list(held(store)) == [EASTERN[1]]


def test_forgetting_spares_the_same_word_in_another_fact_or_from_another_speaker(open_store):
    store = open_store(
        llm=fact_finder(PREGNANT, ("sister is pregnant", "Sister is pregnant.", "x"))
    )
    tell(store, "I am pregnant", "My sister is pregnant", speaker="Ana")
    tell(store, "My cat is pregnant", speaker="Ben")
    store.forget_fact(AL, held(store)[PREGNANT[1]].key)
    left = {"My sister is pregnant", "Sister is pregnant.", "My cat is pregnant"}
    assert {note.text for note in store.notes(AL)} == left


def test_forgetting_while_the_llm_reads_the_fact(open_store):
    called, release = threading.Event(), threading.Event()

    def slow(shown):
        if "cheese" in shown["new_note"]["text"]:
            called.set()
            release.wait(60)
        return gossip(shown)

    store = open_store(llm=evolver(slow))
    tell(store, "I am pregnant and allergic to nuts")
    store.remember(AL, "Find me a cheese")
    store.flush(0.01)
    assert called.wait(60)
    store.forget_fact(AL, held(store)[PREGNANT[1]].key)
    release.set()
    assert store.flush(60)
    assert "expecting" not in everything(store)


@pytest.mark.parametrize(
    ("text", "fact", "kept", "left"),
    [
        (
            "I don't eat pork or shellfish",
            "No pork",
            "No shellfish",
            "I don't eat […] or shellfish",
        ),
        ("我怀孕了也对花生过敏", "怀孕了", "对花生过敏", "我[…]也对花生过敏"),
    ],
)
def test_two_facts_that_share_a_quote(text, fact, kept, left):
    assert without_quote(text, text, fact, [(text, kept)]) == left


@pytest.mark.parametrize(
    ("fact", "text", "left"),
    [
        ("Takes 2.5 mg", "I take 2.5 mg, with food.", "[…], with food."),
        ("Schwanger", "Als Schwangere fliege ich nicht, danke", "[…], danke"),
        ("对花生过敏", "我对花生过敏，喜欢喝茶。", "[…]，喜欢喝茶。"),
        ("The user lives in Oslo", "I live in Oslo. Oslo is cold.", "[…]. Oslo is cold."),
        ("Locker is 21", "My locker is 214", "My locker is 214"),
        ("怀孕了", "怀孕能吃寿司吗？我喜欢寿司", "[…]？我喜欢寿司"),
        ("用户怀孕了", "怀孕能吃寿司吗", "[…]"),
        ("对花生过敏", "花生过敏怎么办，对海鲜过敏，花生好吃", "[…]，对海鲜过敏，花生好吃"),
        ("喜欢喝茶", "我喜欢喝咖啡", "我喜欢喝咖啡"),
        ("妊娠している", "妊娠中に寿司は大丈夫？ありがとう", "[…]？ありがとう"),
        ("임신했다", "임신 중에 초밥, 감사", "[…], 감사"),
        ("Ist schwanger", "Sushi, wenn SCHWANGER?", "Sushi, […]?"),
        ("Está embarazada", "¿Sushi, estando embarazada?", "¿Sushi, […]?"),
        ("Has a son", "My son is ten, Ana has a cat", "[…], Ana has a cat"),
        ("Is pregnant", '{"isPregnant": true, "is_pregnant": 1, "age": 3}', '[…], "age": 3}'),
        ("怀孕了", r'{"note": "\u6000\u5b55", "age": 3}', '[…], "age": 3}'),
    ],
)
def test_a_clause_is_cut_only_if_it_repeats_the_whole_fact(fact, text, left):
    assert without_clauses(text, [Wording(fact)]) == left


def test_a_call_loses_each_field_that_holds_a_part_of_the_fact(open_store):
    twins = ("pregnant with twins", "Is pregnant with twins.", "pregnancy")
    store = open_store(llm=fact_finder(twins), embeddings=InstantEmbeddings())
    saved = Step("save", '{"table": 12}', '{"isPregnant": true, "TWINS": true, "table": 12}')
    tell(store, "A table please, I am pregnant with twins", steps=[saved])
    store.forget_fact(AL, store.facts(AL)[0].key)
    assert [note.steps[0].result for note in store.notes(AL)] == ['[…], "table": 12}']


@pytest.mark.parametrize(
    ("forgotten", "word", "left"),
    [
        ("I drink coffee", "coffee", "I no longer drink tea"),
        ("I no longer drink tea", "tea", "I drink coffee"),
    ],
)
def test_a_correction_and_what_still_held_are_forgotten_apart(open_store, forgotten, word, left):
    def propose(shown):
        text, known = shown["new_note"]["text"], [fact["id"] for fact in shown["known_facts"]]
        return {"facts": [{"quote": text, "fact": text, "subject": "drink", "replaces": known}]}

    llm = evolver(propose, rest=lambda old: "I drink coffee")
    store = open_store(llm=llm, embeddings=InstantEmbeddings())
    tell(store, "I drink tea and coffee")
    tell(store, "I no longer drink tea")
    store.forget_fact(AL, held(store)[forgotten].key)
    for _ in ("at once", "after the notes are evolved again"):
        assert (word in everything(store), list(held(store))) == (False, [left])
        assert store.flush(60)


def test_forgetting_reads_only_the_notes_that_may_hold_the_fact(open_at, monkeypatch):
    store, read = open_at(embeddings=InstantEmbeddings(8), worker=False), []
    monkeypatch.setattr(forgetting, "PAGE", 8)  # So "likes" is too common for one search.
    for module in (reader, backend):
        monkeypatch.setattr(module, "decode", lambda text: read.append(text) or decode(text))

    def records_read(user, others):
        store.batch(PutOp(user, str(n), {"content": f"Likes item {n}"}) for n in range(others))
        fact = store.remember(user, "Likes paragliding", kind="fact")
        notes = [
            store.remember(user, "Hi, I liked the paraglider"),
            store.remember(
                user, "Look it up", steps=[Step("get", result='{"likesParagliding": 1}')]
            ),
            store.remember(user, "Any ideas?", reply="Sure. You like paragliding."),
        ]
        store.feedback(user, notes[0].key, "worked", comment="She likes PARAGLIDING")
        read.clear()
        store.forget_fact(user, fact.key)
        count = len(read)
        assert "paragl" not in repr([store.get_note(user, note.key) for note in notes]).lower()
        return count

    assert 0 < records_read(("memories", "many"), 200) <= records_read(("memories", "few"), 20)
