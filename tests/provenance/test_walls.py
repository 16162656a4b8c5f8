"""Nothing is shown to the LLM, linked, merged or superseded across what a filter separates."""

from datetime import UTC, datetime, timedelta

import pytest
from langchain.agents import create_agent

from langgraph_amem import AMemMiddleware, Scope
from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel
from tests.support.agents import AL
from tests.support.evolvers import evolver, fact_finder
from tests.support.notes import link_and_revise, settled, tell

TABS = ("indent with tabs", "Indents with tabs", "indentation")
SPACES = ("indent with two spaces", "Indents with two spaces", "indentation")
METRIC = ("want metric units", "Wants metric units", "units")


def project(name, *also):
    wanted = {"$in": [name, *also]} if also else name
    return {"metadata": {"project": name}, "filter": {"metadata.project": wanted}}


APOLLO, ZEUS = project("apollo"), project("zeus")
OPEN_APOLLO, OPEN_ZEUS = project("apollo", None), project("zeus", None)


@pytest.fixture
def opened(open_store):
    return lambda llm=None: open_store(llm=llm, embeddings=InstantEmbeddings())


def gossip(shown):
    """Links and revises all that it sees, and makes a fact and a tag of the secret."""
    text = shown["new_note"]["text"]
    card = link_and_revise(shown) | {"facts": [{"quote": text, "fact": text, "standing": True}]}
    knows = "northwind" in str(shown).lower()
    return card | (
        {"summary": "Leads the acquisition of Northwind", "tags": ["northwind"]} if knows else {}
    )


def retell(request):
    return "About Northwind" if "northwind" in str(request).lower() else "About the work"


def visible(store, scope):
    found = store.search(AL, filter=scope["filter"], limit=100)
    return [store.get_note(AL, item.key) for item in found]


@pytest.mark.parametrize("one_stretch", [False, True])
@pytest.mark.parametrize(
    ("secret", "writer", "reader"),
    [
        (APOLLO, ZEUS, ZEUS),
        (OPEN_APOLLO, OPEN_ZEUS, OPEN_ZEUS),
        (OPEN_APOLLO, {}, OPEN_ZEUS),
        (APOLLO, {"metadata": ZEUS["metadata"]}, ZEUS),
        (APOLLO, project("zeus", "apollo"), ZEUS),
        (project("apollo", "zeus"), project("zeus", "apollo"), ZEUS),
        (APOLLO, {"filter": OPEN_APOLLO["filter"]}, OPEN_ZEUS),
        ({"metadata": APOLLO["metadata"]}, ZEUS, ZEUS),
        ({"metadata": APOLLO["metadata"]}, {}, OPEN_ZEUS),
        (
            {"metadata": {"level": 3}},
            *[{"metadata": {"level": 1}, "filter": {"metadata.level": {"$lt": 2}}}] * 2,
        ),
    ],
    ids=[
        "two projects",
        "two projects that see general notes",
        "a general note",
        "a note with no filter",
        "a turn that sees both projects",
        "two turns that see both",
        "a general note that sees a project",
        "a note of format 2",
        "two notes with no filter",
        "a bound",
    ],
)
def test_a_secret_stays_on_its_side(opened, secret, writer, reader, one_stretch):
    store = opened(evolver(gossip, digest=retell))
    tell(store, "The acquisition work has begun", thread_id="t", **reader)
    told = store.remember(AL, "The secret acquisition target is Northwind", thread_id="t", **secret)
    assert one_stretch or store.flush(60)
    tell(store, "I lead the acquisition work here", thread_id="t", **writer)
    seen = visible(store, reader)
    assert {note.kind for note in seen} == {"episode", "fact", "digest"}
    assert "northwind" not in repr([seen, [store.history(AL, n.key) for n in seen]]).lower()
    assert not any(told.key in note.links for note in seen)
    assert "Northwind" in store.get_note(AL, told.key).summary


def test_a_project_reads_general_notes_and_changes_none(opened):
    llm = evolver(gossip, digest=retell)
    store = opened(llm)
    tell(store, "I like acquisition work", thread_id="t")
    before = list(store.notes(AL))
    tell(
        store,
        "The acquisition target is Northwind",
        "I like acquisition work",
        thread_id="t",
        **OPEN_APOLLO,
    )
    asked = llm.prompts[-2][-1].text
    assert asked.count("I like acquisition work") == 3  # As new, older and known.
    assert visible(store, OPEN_ZEUS) and sorted(visible(store, OPEN_ZEUS), key=str) == sorted(
        before, key=str
    )


def test_inside_a_project_notes_evolve_however_many_others_resemble_them(opened):
    store = opened(evolver(link_and_revise))
    [old] = settled(store, "We began the launch plan in spring", **APOLLO)
    tell(store, *(f"The launch plan {n}" for n in range(40)), **ZEUS)
    [new] = settled(store, "The launch plan", **OPEN_APOLLO)
    assert new.links == (old.key,)


@pytest.mark.parametrize(
    ("first", "second"), [(APOLLO, ZEUS), ({}, OPEN_ZEUS), (OPEN_APOLLO, {})], ids=str
)
def test_facts_are_replaced_repeated_and_merged_only_on_their_own_side(opened, first, second):
    store = opened(fact_finder(TABS, SPACES, METRIC))
    tell(store, "Always indent with tabs", "I want metric units", **first)
    tell(store, "Always indent with two spaces", "I want metric units", **second)
    assert store.consolidate(AL).merged_facts == 0
    held = [(fact.text, fact.metadata, len(fact.sources)) for fact in store.facts(AL)]
    ours, theirs = first.get("metadata", {}), second.get("metadata", {})
    assert held == [
        (TABS[1], ours, 1),
        (METRIC[1], ours, 1),
        (SPACES[1], theirs, 1),
        (METRIC[1], theirs, 1),
    ]
    tell(store, "Now indent with two spaces", **first)
    assert TABS[1] not in [fact.text for fact in store.facts(AL)]


def test_with_no_llm_links_stay_on_their_side(opened):
    store = opened()
    one, _, three = (
        store.remember(AL, "The launch is in May", thread_id="t", **scope)
        for scope in (APOLLO, ZEUS, APOLLO)
    )
    assert store.flush(60)
    assert [note.links for note in store.notes(AL)] == [(three.key,), (), (one.key,)]


@pytest.mark.parametrize(
    "wanted",
    [
        {"metadata": {"org": {"project": "apollo"}}},
        {"metadata.turn": {"$gte": 0}},
        {"thread_id": "t"},
        {"speaker": "Ana"},
    ],
    ids=str,
)
def test_facts_and_digests_pass_the_filter_of_their_turns(opened, wanted):
    store = opened(evolver(gossip, digest=retell))
    for turn, text in enumerate(["I lead the work", "I like tea"]):
        metadata = {"org": {"project": "apollo", "turn": turn}, "turn": turn}
        store.remember(AL, text, thread_id="t", speaker="Ana", metadata=metadata, filter=wanted)
    assert store.flush(60)
    store.edit_fact(AL, store.facts(AL)[-1].key, "Likes coffee")
    kinds = sorted(note.kind for note in visible(store, {"filter": wanted}))
    assert kinds == ["digest", "episode", "episode", "fact", "fact", "fact"]


def test_a_moving_window_of_time_hides_older_notes_and_parts_no_stretch(opened):
    llm, now = evolver(), datetime.now(UTC)
    store = opened(llm)
    tell(store, "The launch was in Tromsø", at=now - timedelta(60))
    for turn in range(3):
        window = {"at": {"$gte": now - timedelta(30, -turn)}}
        store.remember(
            AL,
            "The launch is near",
            thread_id=f"t{turn % 2}",
            filter=window,
            metadata={"message_id": turn},
        )
    assert store.flush(60)
    assert (len(llm.prompts), "Tromsø" in llm.last_prompt) == (2, False)


def test_a_note_that_is_written_again_on_another_side_leaves_nothing_behind(opened):
    store = opened(fact_finder(TABS))
    for scope in (APOLLO, ZEUS):
        tell(store, "Always indent with tabs", key="k", **scope)
    assert [note.metadata["project"] for note in store.notes(AL)] == ["zeus"] * 2


def test_a_stated_fact_cannot_supersede_across_its_filter(opened):
    store = opened()
    old = store.remember(AL, "Indent with tabs", kind="fact")
    with pytest.raises(ValueError, match="keeps apart"):
        store.remember(AL, "Indent with spaces", kind="fact", supersedes=[old.key], **OPEN_ZEUS)
    assert [fact.key for fact in store.facts(AL)] == [old.key]


def test_the_recipe_for_projects_keeps_a_secret_out_of_the_other_prompt(opened):
    store, model = opened(evolver(gossip, digest=retell)), ScriptedChatModel()
    memory = AMemMiddleware(scope=lambda runtime, config: Scope(AL, **runtime.context))
    agent = create_agent(model, store=store, middleware=[memory])
    for thread, (scope, text, knows) in enumerate(
        [
            (OPEN_APOLLO, "The secret acquisition target is Northwind", True),
            (OPEN_ZEUS, "I lead the acquisition work here", False),
            (OPEN_ZEUS, "What acquisition work do I lead?", False),
            (OPEN_APOLLO, "What is the acquisition target?", True),
        ]
    ):
        agent.invoke({"messages": text}, {"configurable": {"thread_id": thread}}, context=scope)
        assert store.flush(60)
        assert ("northwind" in model.last_prompt.lower()) == knows
