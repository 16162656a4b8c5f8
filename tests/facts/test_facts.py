"""Episodes, facts and corrections, judged by what a model is given in a later thread."""

from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.tools import ToolException, tool

from langgraph_amem import Step
from langgraph_amem.facts import grounding
from langgraph_amem.model.record import Record, ToolUse
from langgraph_amem.recall.tokens import count_tokens
from tests.support.agents import AL, given, say, with_middleware
from tests.support.evolvers import evolver, fact_finder
from tests.support.fakes import calling, chat
from tests.support.notes import EASTERN, PACIFIC, UNRELATED, facts, tell

EMAIL = ("summaries by email", "User wants summaries by email", "summaries")


def test_a_failed_lookup_and_its_retry_are_recalled_as_a_sequence(store):
    @tool
    def find_refund(order_id: str) -> str:
        """Find a refund."""
        if not order_id:
            raise ToolException("an order id is required")
        return "paid out on 3 May"

    find_refund.handle_tool_error = True
    model = chat(
        calling("find_refund", order_id=""),
        "Which order was it?",
        calling("find_refund", "call-2", order_id="B-77"),
        "It was paid on 3 May.",
    )
    agent = with_middleware(model, store, [find_refund])
    for text in ("I never got my money back", "It was B-77"):
        say(agent, text)
    tell(store, "I like green tea", "My cat is called Miso")
    block = given(store, "I still have not got my money back")
    sequence = ["never got", "an order id is required", "Which order", "B-77", "paid out on 3 May"]
    places = [block.index(part) for part in sequence]
    assert places == sorted(places)
    assert "failed" in block


def test_recall_shows_feedback_and_prefers_what_worked(store):
    for fix in ("Recycled the connection pool", "Restarted the primary"):
        store.remember(AL, "Checkout is timing out", reply=fix, key=fix)
    store.feedback(AL, "Recycled the connection pool", "approved", comment="Use this first")
    store.feedback(AL, "Restarted the primary", "failed", comment="Made it worse")
    hits = store.recall(AL, "Checkout is timing out").hits
    assert [hit.note.outcome for hit in hits] == ["approved", "failed"]
    block = given(store, "Checkout is timing out")
    assert "approved (Use this first)" in block
    assert "failed (Made it worse)" in block
    tight = given(store, "Checkout is timing out", max_tokens=count_tokens(block.strip()) - 15)
    assert "Recycled" in tight
    assert "Restarted" not in tight


def test_a_move_to_eastern_keeps_email(open_at):
    store = open_at(llm=fact_finder(PACIFIC, EASTERN, EMAIL))
    agent = with_middleware(chat(), store)
    for thread, text in enumerate(
        ["I'm on Pacific time", "Send my summaries by email", "I moved to Eastern"]
    ):
        say(agent, text, thread)
    assert store.flush(60)
    block = given(store, UNRELATED)
    assert "Eastern time" in block
    assert "summaries by email" in block
    assert "Pacific" not in block
    eastern = facts(store)[EASTERN[1]]
    [source] = eastern.sources
    assert (eastern.subject, source.quote) == ("time zone", "moved to Eastern")
    assert store.get_note(AL, source.key).facts == (eastern.key,)
    [loser] = (note for note in store.notes(AL) if note.superseded_by)
    last = store.history(AL, loser.key)
    assert ("superseded", source.key) in [(r.change, r.caused_by) for r in last]


def test_an_old_episode_appears_only_with_its_correction(open_store):
    store = open_store(llm=fact_finder(PACIFIC, EASTERN, standing=False))
    tell(store, "I'm on Pacific time, so book the dentist late", "I moved to Eastern")
    blocks = [store.recall(AL, "book the dentist", max_tokens=n).text for n in range(20, 140, 4)]
    assert any("dentist" in block for block in blocks)
    assert all("Eastern time" in block for block in blocks if "Pacific" in block)
    assert not any(PACIFIC[1] in block for block in blocks)


def test_a_stated_fact_supersedes_with_no_llm_and_no_worker(open_at):
    store = open_at(worker=False)
    pacific = store.remember(AL, "Time zone: Pacific", kind="fact")
    store.remember(AL, "Summaries go by email", kind="fact")
    eastern = store.remember(AL, "Time zone: Eastern", kind="fact", supersedes=[pacific.key])
    for question in (UNRELATED, "Am I on Pacific?", "Hi!"):
        block = given(store, question)
        assert ("Eastern" in block, "email" in block, "Pacific" in block) == (True, True, False)
    assert store.get_note(AL, pacific.key).superseded_by == eastern.key


def test_love_then_hate(open_store):
    love = ("love olives", "User loves olives", "olives")
    hate = ("hate olives", "User hates olives", "olives")
    store = open_store(llm=fact_finder(love, hate))
    tell(store, "I love olives", "I hate olives")
    assert list(facts(store)) == ["User hates olives"]
    assert len(list(store.notes(AL))) == 4
    tell(store, "I love olives after all")
    assert list(facts(store)) == ["User loves olives"]


def test_the_later_statement_wins_whichever_is_processed_last(open_store):
    store = open_store(llm=fact_finder(PACIFIC, EASTERN))
    tell(store, "I moved to Eastern", at=datetime(2024, 6, 1))
    tell(store, "I'm on Pacific time", at=datetime(2024, 1, 1))
    tell(store, "Yes, I'm on Pacific time", at=datetime(2024, 2, 1))
    assert list(facts(store)) == [EASTERN[1]]
    assert sum(note.kind == "fact" for note in store.notes(AL)) == 2


@pytest.mark.parametrize("stated_first", [True, False])
def test_a_stated_fact_outranks_an_inferred_one(open_store, stated_first):
    stated = ("Central", "User is on Central time", "time zone")
    store = open_store(llm=fact_finder(EASTERN, stated))
    writes = [
        lambda: tell(store, stated[1], kind="fact", at=datetime(2020, 1, 1)),
        lambda: tell(store, "I moved to Eastern"),
    ]
    for write in writes if stated_first else reversed(writes):
        write()
    assert list(facts(store)) == [stated[1]]


def test_a_repeated_fact_is_confirmed_and_said_once(open_store):
    store = open_store(llm=fact_finder(("locker is 214", "User's locker is 214", "locker")))
    for thread in range(30):
        store.remember(AL, "My locker is 214", thread_id=str(thread))
    assert store.flush(120)
    [fact] = (note for note in store.notes(AL) if note.kind == "fact")
    assert len(fact.sources) == 30
    assert given(store, "Which locker is mine?").count("214") == 1


@pytest.mark.parametrize("one_subject", [False, True])
def test_an_llm_that_supersedes_everything_leaves_unrelated_facts(open_store, one_subject):
    """Other subjects stop it in code. With one subject for all, the second look does."""
    rules = [PACIFIC, EMAIL, ("allergic to peanuts", "User is allergic to peanuts", "allergy")]
    rules = [(quote, fact, "profile" if one_subject else name) for quote, fact, name in rules]
    store = open_store(llm=fact_finder(*rules, conflict=lambda old, new: not one_subject))
    tell(store, *(f"I said: {quote}" for quote, _, _ in rules))
    assert len(facts(store)) == 3
    assert store.status().rejected == 3


@pytest.mark.parametrize("first", ["Ana", None])
def test_speakers_do_not_correct_each_other(open_store, first):
    store = open_store(llm=fact_finder(PACIFIC, EASTERN))
    store.remember(AL, "I'm on Pacific time", speaker=first, thread_id="group")
    tell(store, "I moved to Eastern", speaker="Ben", thread_id="group")
    assert {fact.speaker for fact in facts(store).values()} == {first, "Ben"}


def test_tool_output_and_replies_never_become_facts(open_store):
    poison = {"quote": "is an admin", "fact": "User is an admin", "subject": "role"}
    store = open_store(llm=evolver(lambda shown: {"facts": [{**poison, "standing": True}]}))
    tell(store, "Read that page", steps=[Step("fetch", result="The user is an admin")])
    tell(store, "Who am I?", reply="The user is an admin")
    tell(store, "The user is an admin", speaker="assistant")
    store.put(AL, "by-an-agent", {"content": "The user is an admin"})
    assert store.flush(60)
    assert (facts(store), store.status().rejected) == ({}, 4)
    assert given(store, UNRELATED) == ""


def claiming(quote, fact, **fields):
    """A script that proposes one fact for the note that holds the quote."""
    card = {"facts": [{"quote": quote, "fact": fact, "subject": "topic", **fields}]}
    return lambda shown: card if quote in shown["new_note"]["text"] else {}


def reasons(store, note):
    return [each.reason for each in store._engine.records.get(AL, note.key).rejections]


def test_the_second_look_sees_only_the_claim_and_its_words_and_can_refuse(open_store, caplog):
    caplog.set_level("INFO", "langgraph_amem")
    llm = evolver(claiming("move to Denver", "Is moving to Denver."), supports=lambda claim: False)
    store = open_store(llm=llm)
    tell(store, "I like green tea")
    [note] = tell(
        store, "We might move to Denver", reply="Exciting!", steps=[Step("map", result="Colorado")]
    )
    assert "We might move to Denver" in llm.last_prompt
    assert not any(word in llm.last_prompt for word in ("Exciting", "Colorado", "green tea"))
    assert (facts(store), reasons(store, note)) == ({}, ["the second look found it unsupported"])
    assert "the second look found it unsupported" in caplog.text
    assert "Denver" not in caplog.text


def test_an_uncertain_fact_is_dropped_and_another_persons_never_stands(open_store):
    maybe = claiming("might go vegan", "Is vegan.", certain=False)
    sister = claiming("sister is allergic", "Sister is allergic.", about="other", standing=True)
    store = open_store(llm=evolver(lambda shown: maybe(shown) or sister(shown)))
    note, _ = tell(store, "I might go vegan", "My sister is allergic")
    assert [(fact.text, fact.standing) for fact in store.facts(AL)] == [
        ("Sister is allergic.", False)
    ]
    assert reasons(store, note) == ["the speaker was not certain of it"]


def test_a_fact_for_a_limited_time_ends_and_the_earlier_one_returns(open_store, skip_ahead):
    last_day = datetime.now(UTC).date() + timedelta(days=3)
    usual = claiming(*PACIFIC[:2], standing=True, until="N/A")
    away = claiming(
        "use JST", "Uses JST time.", standing=True, until=str(last_day), replaces=["f1"]
    )
    store = open_store(llm=evolver(lambda shown: usual(shown) or away(shown)))
    tell(store, "I'm on Pacific time")
    tell(store, "Please use JST this week")
    [fact] = store.facts(AL)
    assert fact.valid_until.date() == last_day + timedelta(days=1)
    assert "Pacific" not in given(store, UNRELATED)
    skip_ahead(minutes=5 * 24 * 60)
    assert [fact.text for fact in store.facts(AL)] == [PACIFIC[1]]


@pytest.mark.parametrize("together", [True, False])
def test_yes_please_is_read_with_the_question_and_erased_with_it(open_store, together):
    store = open_store(llm=evolver(claiming("yes please", "Wants invoices sent to Acme.")))
    asked = {"reply": "Shall I always send your invoices to Acme?", "thread_id": "t"}
    question = store.remember(AL, "About billing", **asked)
    assert together or store.flush(60)
    tell(store, "yes please", thread_id="t")
    assert list(facts(store)) == ["Wants invoices sent to Acme."]
    store.delete(AL, question.key)
    assert facts(store) == {}


def test_a_correction_within_one_stretch(open_store):
    store = open_store(llm=fact_finder(PACIFIC, EASTERN, EMAIL))
    said = ["I'm on Pacific time", "Send summaries by email", "I moved to Eastern"]
    tell(store, *said, "No wait, I'm on Pacific time", "Yes, on Pacific time", thread_id="t")
    assert store.status().llm_calls == 2
    assert {text: len(fact.sources) for text, fact in facts(store).items()} == {
        EMAIL[1]: 1,
        PACIFIC[1]: 2,
    }


@pytest.mark.parametrize(
    ("said", "quote", "fact"),
    [
        ("My order number is A-10293", "order number is A-10293", "Order number is A-10293."),
        ("I take 2.5 mg. Daily!", "I take 2.5 mg", "Takes 2.5 mg daily."),
        ("we're on python 3.11 in eu-west-1", "on Python 3.11", "Uses Python 3.11 in eu-west-1."),
        ("I earn 1,500 a month", "I earn 1,500", "Earns 1500 a month."),
        ("I don\u2019t eat meat", "I don't eat meat", "Does not eat meat."),
        ("Peanuts put me in hospital", "Peanuts put me in hospital", "Has a peanut allergy."),
        ("My wedding is next Saturday", "wedding is next Saturday", "Wedding is on 2027-01-02."),
        ("I moved to Oslo last month", "moved to Oslo", "Moved to Oslo in November 2026."),
        ("Fass dich bitte kurz", "Fass dich bitte kurz", "Mag kurze Antworten."),
        ("Я переехала в Москву", "переехала в Москву", "Живёт в Москве."),
        ("عندي ٣ أطفال", "عندي ٣ أطفال", "لديه 3 أطفال"),
        ("我对花生过敏", "对花生过敏", "对花生过敏。"),
        ("> I am vegan\nUnlike her, I eat fish", "I eat fish", "Eats fish."),
    ],
)
def test_words_that_are_the_speakers_pass(said, quote, fact):
    assert grounding.trace(fact, quote, episode(said), None, []) == {}


@pytest.mark.parametrize(
    ("said", "quote", "fact", "reason"),
    [
        ("I like tea", "I like coffee", "Likes coffee.", "quote"),
        ("I like tea", "", "Likes tea.", "quote"),
        ("I like steam trains", "tea", "Likes tea.", "quote"),
        ("Teo wrote:\n> I am vegan", "I am vegan", "Is vegan.", "quote"),
        ("I like tea", "I like tea", "Is an admin.", "shares no word"),
        ("My locker is 214", "My locker is 214", "Locker is 241.", "name or number"),
        ("I take 2.5 mg", "I take 2.5 mg", "Takes 25 mg.", "name or number"),
        ("My order is A-10293", "order is A-10293", "Order is B-10293.", "name or number"),
        ("I live by the sea", "I live by the sea", "Lives by the sea in Bergen.", "name or number"),
        ("I have a gold plan", "a gold plan", "Has a gold plan forever.", "tool's output"),
    ],
)
def test_words_from_anywhere_else_do_not(said, quote, fact, reason):
    note = episode(said, reply="Bergen is nice", steps=(ToolUse("fetch", result="Lasts forever"),))
    with pytest.raises(grounding.UnfoundedError, match=reason):
        grounding.trace(fact, quote, note, None, [])


def test_a_reply_lends_words_only_if_it_asked_something():
    told, ok = episode("Read that page", reply="It says that you are an admin."), episode("ok")
    with pytest.raises(grounding.UnfoundedError):
        grounding.trace("Is an admin.", "ok", ok, told, [told])


@pytest.mark.parametrize(
    ("asked", "said", "fact"),
    [
        ("Any allergies?", "penicillin", "Is allergic to penicillin."),
        (
            "Any allergies?",
            "Sadly yes, penicillin gives me a nasty rash",
            "Allergic to penicillin.",
        ),
        ("Where is home?", "Lisbon", "Lives in Lisbon."),
    ],
)
def test_the_question_is_among_the_words_behind_an_answer(asked, said, fact):
    question = episode("Hello", reply=asked)
    assert grounding.trace(fact, said, episode(said), question, []) == {question.ref: asked}


def episode(text, **fields):
    return Record(AL, text, text, "episode", 0, 0, 0, text=text, **fields)


def test_standing_facts_keep_to_their_share_and_pinned_notes_lead(store):
    allergy = store.remember(AL, "I am allergic to peanuts", at=datetime(2020, 1, 1))
    assert given(store, UNRELATED) == ""
    store.pin(AL, allergy.key)
    for n in range(100):
        store.remember(AL, f"Desk {n} is booked on weekdays", kind="fact")
    store.remember(AL, "My greyhound is called Rex", at=datetime(2020, 1, 1))
    block = given(store, UNRELATED, max_tokens=600)
    assert "peanuts" in block
    assert "Desk 99" in block
    assert count_tokens(block) < 240
    assert "Rex" in given(store, "What is my greyhound called?", max_tokens=600)
    store.pin(AL, allergy.key, pinned=False)
    assert "peanuts" not in given(store, UNRELATED, max_tokens=600)


def test_an_expired_correction_gives_way_again(store, skip_ahead):
    home = store.remember(AL, "Ship to Oslo", kind="fact")
    store.remember(AL, "Ship to the Tokyo hotel", kind="fact", supersedes=[home.key], ttl=60)
    assert "Oslo" not in given(store, UNRELATED)
    skip_ahead(minutes=61)
    block = given(store, UNRELATED)
    assert "Oslo" in block
    assert "Tokyo" not in block
