"""Tenants, projects, time zones, guests and incognito turns."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from langgraph_amem import AMemHooks, AMemMiddleware, Scope, memory_tools, user_namespace
from langgraph_amem.model import clock
from langgraph_amem.storage.backend import Where
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.testing import InstantEmbeddings
from tests.support.agents import AL, BUILDERS, USER, another_process, approve, run_as, say, turns
from tests.support.evolvers import evolver
from tests.support.fakes import calling, chat

pytest_plugins = ["tests.support.quick"]
TEAM = ("teams", "sre")


@pytest.fixture
def store(quick_store):
    return quick_store


@pytest.fixture(params=["middleware", "hooks"])
def build(request):
    return BUILDERS[request.param]


def ask(agent, text, thread=0, **context):
    return agent.invoke({"messages": text}, run_as(thread)["config"], context=context)


def results(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def by_project(runtime, config):
    tenant, project = runtime.context["tenant"], runtime.context["project"]
    return Scope(
        ("tenants", tenant, *AL),
        shared=[("tenants", tenant, "handbook")],
        filter={"metadata.project": project},
        metadata={"project": project},
    )


def private(runtime, config):
    is_open = not (runtime.context or {}).get("incognito")
    return Scope(AL, recall=is_open, remember=is_open)


def test_tenants_and_projects_are_kept_apart(store, build):
    handbook = ("tenants", "acme", "handbook")
    rule = store.remember(handbook, "A deadline needs a sign-off", metadata={"project": "apollo"})
    store.pin(handbook, rule.key)
    model = chat()
    agent = build(model, store, memory_tools(), scope=by_project)
    places = [("acme", "apollo", "May"), ("acme", "zeus", "June"), ("globex", "apollo", "July")]
    for thread, (tenant, project, month) in enumerate(places):
        ask(agent, f"The deadline is in {month}", thread, tenant=tenant, project=project)
    model.replies = [
        calling("search_memory", query="deadline"),
        calling("save_memory", "2", text="Hi"),
    ]
    result = ask(agent, "When is the deadline?", 9, tenant="acme", project="apollo")
    for shown in (model.prompts[-3][-1].text, results(result)[0].text):
        assert [word for word in ("May", "June", "July", "sign-off") if word in shown] == [
            "May",
            "sign-off",
        ]
    assert "sign-off" not in results(result)[0].text.partition("Keys:")[2]
    notes = store.notes(("tenants", "acme", *AL))
    assert [note.metadata["project"] for note in notes] == ["apollo", "zeus", "apollo", "apollo"]
    store.forget(("tenants", "acme"))
    assert store.list_namespaces() == [("tenants", "globex", *AL)]


def test_evolution_is_told_the_filter_of_a_turn_and_of_a_saved_note(open_store, build):
    llm = evolver()
    store = open_store(llm=llm, embeddings=InstantEmbeddings())
    model = chat(calling("save_memory", text="The acquisition closes in Tromso"))
    agent = build(model, store, memory_tools(), scope=by_project)
    ask(agent, "The secret acquisition target is Northwind", 1, tenant="acme", project="apollo")
    assert store.flush(60)
    seen = len(llm.prompts)
    ask(agent, "I lead the acquisition work here", 2, tenant="acme", project="zeus")
    assert store.flush(60)
    shown = repr(llm.prompts[seen:])
    assert [word for word in ("I lead", "Northwind", "Tromso") if word in shown] == ["I lead"]
    notes = internals_of(store).reader.scan(Where(("tenants", "acme", *AL), kinds=("episode",)))
    assert sorted(json.loads(n.filter)["metadata.project"] for n in notes) == [
        *["apollo"] * 2,
        "zeus",
    ]


def test_a_project_also_sees_what_was_said_outside_any(store, build):
    def scope(runtime, config):
        project = runtime.context.get("project")
        visible = {"metadata.project": {"$in": [project, None]}}
        return Scope(AL, metadata={"project": project}, filter=visible)

    model = chat()
    agent = build(model, store, scope=scope)
    for project, month in [(None, "April"), ("apollo", "May"), ("zeus", "June")]:
        ask(agent, f"The deadline is in {month}", month, project=project)
    ask(agent, "When is the deadline?", project="apollo")
    assert [m for m in ("April", "May", "June") if m in model.last_prompt] == ["April", "May"]


def said_in(store):
    notes = store.notes(("tenants", "acme", *AL))
    return [(note.metadata["project"], note.text, note.reply) for note in notes]


@pytest.mark.parametrize("second", ["Good morning", "The target is Northwind"])
@pytest.mark.parametrize("place", ["one process", "another process"])
def test_a_failed_turn_keeps_its_project(store, build, place, second):
    agent = build(chat(ConnectionError("down")), store, scope=by_project)
    with pytest.raises(ConnectionError):
        ask(agent, "The target is Northwind", tenant="acme", project="apollo")
    if place == "another process":
        another_process(store)
    ask(agent, second, tenant="acme", project="zeus")
    assert said_in(store) == [
        ("apollo", "The target is Northwind", None),
        ("zeus", second, "Noted."),
    ]


def test_a_failed_turn_keeps_its_project_when_the_client_resends_it(store):
    agent = BUILDERS["middleware"](chat(ConnectionError("down")), store, [], None, scope=by_project)
    with pytest.raises(ConnectionError):
        ask(agent, "The target is Northwind", tenant="acme", project="apollo")
    ask(agent, ["The target is Northwind", "Good morning"], tenant="acme", project="zeus")
    assert said_in(store) == [
        ("apollo", "The target is Northwind", None),
        ("zeus", "Good morning", "Noted."),
    ]


def test_a_failed_turn_keeps_its_project_when_a_run_without_words_answers_it(store, build):
    agent = build(chat(ConnectionError("down")), store, scope=by_project)
    with pytest.raises(ConnectionError):
        ask(agent, "The target is Northwind", tenant="acme", project="apollo")
    ask(agent, [], tenant="globex", project="zeus")
    assert turns(store, ("tenants", "globex", *AL)) == []
    with pytest.raises(ConnectionError):
        failing = build(
            chat(ConnectionError("down")), store, [], agent.checkpointer, scope=by_project
        )
        ask(failing, "The price is low", 1, tenant="acme", project="apollo")
    ask(agent, [], 1, tenant="acme", project="zeus")
    assert said_in(store)[1:] == [("apollo", "The price is low", "Noted.")]


def test_the_same_first_message_in_another_project_is_no_regeneration(store, build):
    agent = build(chat(), store, checkpointer=None, scope=by_project)
    for project in ("apollo", "zeus"):
        agent.invoke({"messages": "What is new?"}, context={"tenant": "acme", "project": project})
    assert [project for project, *_ in said_in(store)] == ["apollo", "zeus"]


def test_a_scheduled_run_reads_memory_and_leaves_its_prompt_out(store, build):
    def scope(runtime, config):
        return Scope(AL, remember=not runtime.context.get("scheduled"))

    model = chat()
    agent = build(model, store, scope=scope)
    ask(agent, "My briefing covers the harbour", 1, scheduled=False)
    ask(agent, "Write the briefing", 2, scheduled=True)
    assert "harbour" in model.last_prompt
    ask(agent, "Thank you", 2, scheduled=False)
    assert [text for text, _ in turns(store)] == ["My briefing covers the harbour", "Thank you"]


@pytest.mark.parametrize("own", [{}, {"scope": private}], ids=["inherited", "their own"])
@pytest.mark.parametrize("way", BUILDERS)
def test_an_incognito_turn_stays_so_when_another_process_resumes_it(store, way, own):
    store.remember(AL, "My locker is 214", key="locker")
    model = chat(
        calling("approve", amount=1),
        calling("search_memory", "2", query="locker"),
        calling("save_memory", "3", text="Has a secret"),
        calling("forget_memory", "4", key="locker"),
    )
    tools = [approve, *memory_tools(**own)]
    first = BUILDERS[way](model, store, tools, scope=private)
    ask(first, "My secret is in my locker", incognito=True)
    another_process(store)
    second = BUILDERS[way](model, store, tools, first.checkpointer, scope=private)
    result = second.invoke(Command(resume="yes"), run_as()["config"])
    assert [message.status for message in results(result)] == ["success", *["error"] * 3]
    assert "locker is 214" not in repr(model.prompts)
    ask(second, "Good morning")
    assert [text for text, _ in turns(store)] == ["My locker is 214", "Good morning"]


def test_a_failed_incognito_turn_joins_no_later_note(store, build):
    agent = build(chat(ConnectionError("down")), store, scope=private)
    with pytest.raises(ConnectionError):
        ask(agent, "My secret", incognito=True)
    another_process(store)
    ask(agent, "Good morning")
    assert turns(store) == [("Good morning", "Noted.")]


@pytest.mark.parametrize("recall", [True, False])
def test_recall_and_remember_are_separate(store, build, recall):
    store.remember(AL, "My locker is 214")
    model, scope = chat(), Scope(AL, recall=recall, remember=not recall)
    say(build(model, store, scope=lambda runtime, config: scope), "Which locker is mine?")
    assert ("214" in model.last_prompt, len(turns(store))) == (recall, 1 if recall else 2)


@pytest.mark.parametrize("option", ["scope", "user_id", None])
def test_a_guest_has_no_memory(store, build, option):
    options = {option: lambda runtime, config: None} if option else {}
    agent = build(chat(calling("save_memory", text="Likes tea")), store, memory_tools(), **options)
    result = ask(agent, "I like tea", user_id=None)
    assert (results(result)[0].status, result["messages"][-1].text) == ("error", "Noted.")
    assert store.list_namespaces() == []


def test_the_tools_work_alone(store):
    store.remember(TEAM, "Recycle the pool after a timeout")
    tools = memory_tools(scope=lambda runtime, config: Scope(user_namespace(7), shared=[TEAM]))
    model = chat(
        calling("search_memory", query="pool timeout"), calling("save_memory", "2", text="Hi")
    )
    result = asyncio.run(create_agent(model, tools, store=store).ainvoke({"messages": "Help"}))
    assert "Recycle" in results(result)[0].text
    assert turns(store, user_namespace(7)) == [("Hi", None)]


def test_search_memory_reads_the_turns_shared_namespaces(store, build):
    store.remember(TEAM, "Recycle the pool after a timeout")
    model = chat(calling("search_memory", query="pool timeout"))
    result = say(build(model, store, memory_tools(), shared=[TEAM]), "Help")
    assert "Recycle" in results(result)[0].text


def test_a_turn_is_dated_in_the_users_time_zone(open_store, build, monkeypatch):
    store, model, real = open_store(embeddings=InstantEmbeddings()), chat(), clock.now
    shift = clock.to_micros(datetime(2031, 6, 2, 2, tzinfo=UTC)) - real()
    monkeypatch.setattr(clock, "now", lambda: real() + shift)
    agent = build(model, store)
    for thread, text in enumerate(["I bought a kayak", "Which kayak did I buy?"]):
        ask(agent, text, thread, user_id=USER, timezone="America/Los_Angeles")
    at = next(store.notes(AL)).at
    assert (at.day, at.hour, at.utcoffset()) == (1, 19, timedelta(hours=-7))
    assert "2031-06-01" in model.last_prompt
    assert "2031-06-02" not in model.last_prompt


def test_a_context_with_another_kind_of_timezone_still_works(store, build, caplog):
    ask(build(chat(), store), "I bought a kayak", user_id=USER, timezone="+02:00")
    assert next(store.notes(AL)).at.utcoffset() == timedelta(0)
    assert "not an IANA name" in caplog.text


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Scope("al"), "tuple of labels"),
        (lambda: Scope(AL, shared=TEAM), "tuple of labels"),
        (lambda: Scope(AL, timezone="Los Angeles"), "IANA name"),
        (lambda: Scope(AL, filter={"$or": []}), "Unsupported filter operator"),
        (lambda: Scope(AL, metadata={"when": object()}), "not JSON"),
        (lambda: AMemMiddleware(scope=Scope(AL)), "takes a function"),
        (lambda: AMemHooks(scope=private, shared=[TEAM]), "excludes user_id= and shared="),
        (lambda: memory_tools(scope=private, user_id=private), "excludes user_id="),
        (lambda: AMemHooks(timeout=0), "seconds above 0"),
    ],
)
def test_a_bad_option_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_scope_function_must_return_a_scope(store, build):
    with pytest.raises(TypeError, match="a Scope or None, not a tuple"):
        say(build(chat(), store, scope=lambda runtime, config: AL), "Hi")
