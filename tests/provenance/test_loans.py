"""Whatever the LLM wrote names the notes whose words it took, and goes with them."""

import io
import json
import random
import re

import pytest
from msgspec.structs import replace

from langgraph_amem import export_store
from langgraph_amem.model.record import Record
from langgraph_amem.provenance import erasure
from langgraph_amem.provenance.loans import Lenders
from langgraph_amem.storage.backend import Where
from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel
from langgraph_amem.text.vocabulary import plain
from tests.support.agents import AL
from tests.support.evolvers import evolver, fact_finder
from tests.support.notes import EASTERN, PACIFIC, on_disk, settled, tell
from tests.support.workload import wait_until


@pytest.fixture
def opened(open_store):
    return lambda llm, *path, **more: open_store(
        *path, llm=llm, embeddings=InstantEmbeddings(), **more
    )


def exported(store):
    export_store(store, file := io.BytesIO())
    return plain(file.getvalue().decode())


def digests(store):
    return {note.thread_id: note for note in store.notes(AL) if note.kind == "digest"}


def knows(shown, word):
    return word in json.dumps(shown, ensure_ascii=False).lower()


def doctor(shown):
    text, facts = shown["new_note"]["text"], []
    if "diagnosed" in text:
        facts = [{"quote": "diagnosed with herpes", "fact": "Has herpes", "subject": "herpes"}]
    if "pill" in text:
        fact = "Takes a pill for herpes" if knows(shown, "herpes") else "Takes a pill"
        facts = [{"quote": "I take a pill", "fact": fact, "subject": "pill", "standing": True}]
    return {"summary": text, "facts": facts}


ERASERS = {
    "delete": lambda store, skip: store.delete(AL, "secret"),
    "overwrite": lambda store, skip: store.remember(AL, "I have a cold", key="secret"),
    "expire": lambda store, skip: skip(minutes=61),
    "forget_fact": lambda store, skip: store.forget_fact(AL, store.facts(AL)[0].key),
}


@pytest.mark.parametrize("how", ERASERS)
def test_a_word_leaves_another_threads_digest_and_a_later_fact(opened, tmp_path, skip_ahead, how):
    llm = evolver(
        doctor, digest=lambda r: "Talked of " + ("herpes" if knows(r, "herpes") else "life")
    )
    store = opened(llm, tmp_path)
    store.remember(AL, "I was diagnosed with herpes", key="secret", thread_id="a", ttl=60)
    tell(store, "It came as a shock", "I take a pill for it", thread_id="a")
    tell(store, "Find me a doctor", thread_id="b")
    assert digests(store)["b"].text == "Talked of herpes"
    pill = store.facts(AL)[1]
    assert pill.text == "Takes a pill for herpes"

    ERASERS[how](store, skip_ahead)
    assert "herpes" not in store.recall(AL, "my pill and my doctor").text  # An export would sweep.
    assert "herpes" not in exported(store)
    assert store.get_note(AL, pill.key).text == "I take a pill"  # The user's own words stand in.
    assert store.flush(60)
    assert [(f.key, f.text, f.standing) for f in store.facts(AL)] == [
        (pill.key, "Takes a pill", True)
    ]
    assert [digest.text for digest in digests(store).values()] == ["Talked of life"] * 2
    store.compact()
    assert not on_disk(tmp_path, "herpes")


@pytest.mark.parametrize("has_loans", [True, False], ids=["format 3", "format 2"])
def test_a_name_is_traced_through_the_earlier_digest(opened, has_loans):
    def answer(messages):
        request = json.loads(messages[-1].text)
        name = " QUIMBY" * knows(request["digest_wanted"] + request["new_notes"], "quimby")
        asked = (note for note in request["new_notes"] if "Who" in note["text"])
        cards = {note["id"]: "" for note in request["new_notes"]} | {n["id"]: name for n in asked}
        notes = [{"id": id_, "summary": f"A step{name}"} for id_, name in cards.items()]
        return json.dumps({"notes": notes, "digests": [{"id": "t1", "text": f"Steps{name}"}]})

    llm = ScriptedChatModel(script=answer)
    store = opened(llm)
    steps = [f"Do step {n}" for n in range(16)]
    notes = tell(store, *steps[:8], "Ask Mr Quimby", *steps[8:], thread_id="t")
    if not has_loans:
        records = store._engine.records
        digest = records.get(AL, digests(store)["t"].key)
        records.update(AL, digest.ref, lambda old: replace(old, loans=()))
    [last] = settled(store, "Who was it?", thread_id="t")
    assert (last.summary, llm.last_prompt.lower().count("quimby")) == ("A step QUIMBY", 1)
    store.delete(AL, notes[8].key)
    assert "quimby" not in exported(store)
    assert store.flush(60)
    assert store.get_note(AL, last.key).summary == "A step"
    assert len(digests(store)["t"].sources) == 17


@pytest.mark.parametrize("how", ["delete", "forget_fact"])
def test_an_edited_fact_loses_the_old_subject_with_its_source(opened, how):
    store = opened(fact_finder(("take a pill", "Takes a pill", "herpes treatment")))
    [said] = tell(store, "For herpes I take a pill")
    [old] = store.facts(AL)
    new = store.edit_fact(AL, old.key, "Takes vitamins")
    store.delete(AL, said.key) if how == "delete" else store.forget_fact(AL, old.key)
    assert [(fact.key, fact.subject) for fact in store.facts(AL)] == [(new.key, None)]
    assert "treatment" not in exported(store)


def test_a_correction_outlives_the_note_that_lent_it_a_word(opened):
    store = opened(fact_finder(PACIFIC, EASTERN))
    old, _ = tell(store, "I'm on Pacific time", "I moved to Eastern")
    store.delete(AL, old.key)
    assert [(fact.text, fact.standing) for fact in store.facts(AL)] == [(EASTERN[0], True)]
    assert store.flush(60)
    assert [fact.text for fact in store.facts(AL)] == [EASTERN[1]]


def test_a_repeated_fact_keeps_no_word_that_only_its_first_source_had(opened):
    store = opened(evolver(doctor))
    [first] = tell(store, "For herpes I take a pill")
    tell(store, "I take a pill at night")
    assert [len(fact.sources) for fact in store.facts(AL)] == [2]
    store.delete(AL, first.key)
    assert (len(store.facts(AL)), "herpes" in exported(store)) == (1, False)


def describe(shown):
    text, older = shown["new_note"]["text"], [note["id"] for note in shown["older_notes"]]
    return {"summary": f"Says: {text}", "context": "Hot drinks", "tags": ["food"], "links": older}


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("erased", [0, 4])
def test_deleting_one_of_ten_similar_notes_spares_the_others(opened, together, erased):
    llm = evolver(describe)
    store, notes = opened(llm), []
    for n in range(10):
        notes.append(store.remember(AL, f"I had coffee number {n}"))
        assert together or store.flush(60)
    assert store.flush(60)
    calls = len(llm.prompts)
    store.delete(AL, notes[erased].key)
    assert [note.summary for note in store.notes(AL)] == [
        f"Says: {n.text}" for n in notes if n is not notes[erased]
    ]
    assert store.flush(60)
    assert {(note.context, note.tags) for note in store.notes(AL)} == {("Hot drinks", ("food",))}
    assert len(llm.prompts) <= calls + 1


def parrot(shown):
    return {"summary": shown["new_note"]["text"] + " in Zanzibar" * knows(shown, "zanzibar")}


def test_an_erasure_rewrites_no_whole_history(opened, monkeypatch):
    monkeypatch.setattr(erasure, "MAX_REREAD", 5)
    llm = evolver(parrot)
    store = opened(llm)
    secret, *_ = tell(store, "Pack for Zanzibar", *(f"Pack item{n}" for n in range(30)))
    assert all("Zanzibar" in note.summary for note in store.notes(AL))
    calls = len(llm.prompts)
    store.delete(AL, secret.key)
    assert store.flush(60)
    assert len(llm.prompts) == calls + 1
    summaries = [f"Pack item{n}" + " in […]" * (n >= 5) for n in range(30)]
    assert [note.summary for note in store.notes(AL)] == summaries
    assert store.evolve(AL) == 25


def test_what_is_lost_is_written_again_unasked(opened):
    store = opened(evolver(parrot), evolve_after=0.01)
    secret, other = tell(store, "Pack for Zanzibar", "Pack socks")
    store.delete(AL, secret.key)
    wait_until(lambda: store.get_note(AL, other.key).summary == "Pack socks")


def test_what_is_lost_waits_for_the_budget(opened):
    llm = evolver(parrot)
    store = opened(llm, llm_budget=100)  # One call uses it up.
    secret, other = tell(store, "Pack for Zanzibar", "Pack socks")
    store.delete(AL, secret.key)
    assert not store.flush(60)
    assert (store.get_note(AL, other.key).summary, len(llm.prompts)) == ("", 1)
    assert (store.status().pending, store.status().over_budget) == (1, True)


@pytest.mark.parametrize(
    ("own", "shown", "written"),
    [
        ("We go north", "The target is Northwind", "Goes to NORTHWIND"),
        ("Ich ziehe um", "Ich wohne in der Goethestraße", "GOETHESTRASSE"),
        ("Nerede?", "İstanbul'da yaşıyorum", "istanbul"),
        ("Где Алексей?", "Звонила Александра", "Спросил про Александру и АЛЕКСАНДРА"),
        ("Και μετά;", "Έχω έρπητα", "ΕΡΠΗΤΑ"),
        ("能吃寿司吗", "我怀孕了", "孕妇能吃寿司吗"),
        ("กินอะไรดี", "ฉันเป็นเบาหวาน", "อาหารเบาหวาน"),
        ("क्या खाऊँ", "मुझे मधुमेह है", "मधुमेह"),
        ("ماذا آكل", "عندي السكري", "بالسكري"),
        ("Was nun?", "Ich habe Schwangerschaftsdiabetes", "Diabetes"),
        ("Save it", '{"isPregnant": true}', "pregnancy"),
        ("Save it", r'{"city": "\u5317\u4eac"}', "北京"),
        ("Who?", "Ronald McDonald", "mcdonald"),
        ("Order 10294", "Order A-10293", "١٠٢٩٣"),
    ],
)
def test_a_word_is_traced_in_any_case_and_script(own, shown, written):
    note, other = (Record(AL, text, text, "episode", 0, 0, 0, text=text) for text in (own, shown))
    loans = Lenders([(note, own), (other, shown)]).trace([written], [note])
    assert other.ref in [loan.source for loan in loans if not loan.guessed]


ALPHABETS = ("bcdfgklmprstvz", "бвгджзклмнпрст", "βγδζθκλμνξπρτφ", "甲乙丙丁戊庚辛壬癸寅卯辰巳酉")


class Magpie:
    """Fills every field of its answers with secret words from anywhere in the prompt."""

    def __init__(self, rng):
        self.rng, self.secrets = rng, []

    def secret(self):
        self.secrets.append("".join(self.rng.sample(self.rng.choice(ALPHABETS), 8)))
        return self.secrets[-1]

    def __call__(self, messages):
        rng, request = self.rng, json.loads(messages[-1].text)
        seen = [word for word in self.secrets if word in plain(messages[-1].text)] or ["thing"]

        def word():
            return rng.choice([str.lower, str.upper, str.title])(rng.choice(seen))

        if "new_notes" not in request:
            claims = [claim["id"] for turn in request["turns"] for claim in turn["claims"]]
            ended = {"old_still_holds": False, "rest": f"likes, {word().lower()}"}
            return json.dumps(
                {
                    "claims": [{"id": id_, "supported": rng.random() < 0.9} for id_ in claims],
                    "pairs": [{"id": pair["id"], **ended} for pair in request["pairs"]],
                }
            )

        def some(part):
            return [each["id"] for each in request[part] if rng.random() < 0.3]

        def card(note):
            quote = note["text"].partition(",")[0]
            repeated = (fact["text"] for fact in request["known_facts"])
            text = rng.choice([f"{quote} and {word()}", f"{quote}; {word()}", *repeated])
            fact = {
                "quote": quote,
                "fact": text,
                "subject": word(),
                "replaces": some("known_facts"),
            }
            return {
                "id": note["id"],
                "summary": f"Is about {word()}",
                "context": word(),
                **{field: [word(), "misc"] for field in ("keywords", "tags", "situations")},
                "links": some("older_notes"),
                "revisions": [{"id": id_, "context": word()} for id_ in some("older_notes")],
                "facts": [{**fact, "standing": rng.random() < 0.5}],
            }

        digests = [{"id": t["id"], "text": f"{word()} {word()}"} for t in request["digest_wanted"]]
        return json.dumps({"notes": list(map(card, request["new_notes"])), "digests": digests})


@pytest.mark.parametrize("seed", range(4))
def test_no_word_outlives_its_note_whatever_the_llm_copies(opened, skip_ahead, monkeypatch, seed):
    monkeypatch.setattr(erasure, "MAX_REREAD", 4 if seed % 2 else erasure.MAX_REREAD)
    rng = random.Random(seed)
    magpie = Magpie(rng)
    store = opened(ScriptedChatModel(script=magpie))
    copied = 0

    def write(key):
        text = f"I like {magpie.secret()}, then {magpie.secret()}"
        thread, ttl = rng.choice(["a", "b", None]), rng.choice([None, None, 90])
        store.remember(AL, text, reply=f"See {magpie.secret()}", key=key, thread_id=thread, ttl=ttl)

    def check():
        stored = exported(store)
        said = (r for r in store._engine.records.scan(Where(AL)) if r.kind == "episode")
        live = " ".join(f"{record.text} {record.reply}" for record in said)
        gone = [word for word in magpie.secrets if word not in live]
        left = [f"{w} in {line}" for w in gone for line in stored.splitlines() if w in line]
        assert not left, left[0]

    for round_ in range(10):
        for n in range(rng.randint(1, 3)):
            write(f"{round_}-{n}")
        assert store.flush(60)
        copied += len(re.findall("is about", exported(store)))
        key = rng.choice([note.key for note in store.notes(AL) if note.kind == "episode"])
        facts = [fact.key for fact in store.facts(AL)]
        match rng.choice(["delete", "overwrite", "expire", *["edit", "forget"] * bool(facts)]):
            case "delete":
                store.delete(AL, key)
            case "overwrite":
                write(key)
            case "expire":
                skip_ahead(minutes=60)
            case "edit":
                store.edit_fact(AL, rng.choice(facts), "Likes tea")
            case "forget":
                store.forget_fact(AL, rng.choice(facts))
        check()
    for note in list(store.notes(AL)):
        if note.kind == "episode":
            store.delete(AL, note.key)
            assert rng.random() < 0.7 or store.flush(60)
            check()
    assert (copied > 10, store.status().errors) == (True, 0)
