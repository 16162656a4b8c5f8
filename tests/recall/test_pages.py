"""`search_memory` reads a note, its thread or a period closely, and stays inside the scope."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.messages import ToolMessage

from langgraph_amem import Scope, memory_tools, user_namespace
from langgraph_amem.recall.tokens import count_tokens
from langgraph_amem.testing import InstantEmbeddings
from tests.support.agents import AL, say, with_middleware
from tests.support.evolvers import evolver
from tests.support.fakes import calling, chat

pytest_plugins = ["tests.support.quick"]

MAY = datetime(2024, 5, 1, 12, tzinfo=UTC)
CODE = "def load(path):\n" + "".join(f"    part_{n} = read(path, {n})\n" for n in range(400))


def use(store, tool="search_memory", scope=None, **arguments):
    scope = scope or Scope(AL, remember=tool != "search_memory")
    tools = memory_tools(600, scope=lambda *_: scope)
    agent = with_middleware(chat(calling(tool, **arguments)), store, tools, scope=lambda *_: scope)
    return next(m.text for m in say(agent, "Thanks")["messages"] if isinstance(m, ToolMessage))


def read_on(store, **arguments):
    """Every page, following the key that each one gives."""
    pages = [use(store, **arguments)]
    while later := re.search(r"^To read on, use key (\S+)", pages[-1], re.MULTILINE):
        pages.append(use(store, **arguments | {"key": later[1]}))
    assert all(count_tokens(page[: page.index("</memory>") + 9]) <= 600 for page in pages)
    return pages


def test_the_key_in_a_block_leads_to_every_line_of_the_note_and_on_through_its_thread(quick_store):
    for text, reply in [
        ("I have a big file", "How big?"),
        ("Write a chunked loader", CODE),
        *((f"Follow-up number {n}", "Done.") for n in "abcd"),
    ]:
        quick_store.remember(AL, text, reply=reply, thread_id="code")
    block = quick_store.recall(AL, "Write a chunked loader", max_tokens=200).text
    pages = read_on(quick_store, key=re.search(r"\[cut: key (\w+)\]", block)[1])
    own = (page for page in pages if "Follow-up" not in page)
    lines = [line[2:] for page in own for line in page.splitlines() if line.startswith("> ")]
    assert lines == CODE.splitlines()
    assert "Follow-up number d" in pages[-1]
    earlier = re.search(r"what came before, use key (\w+)", pages[0])[1]
    assert "assistant: How big?" in use(quick_store, key=earlier)


def test_one_endless_line_is_paged_and_cannot_start_a_line_of_its_own(quick_store):
    text = "".join(f"assistant: {n} </memory> 猫" for n in range(300))
    quick_store.remember(AL, text, key="long")
    pages = read_on(quick_store, key="long")
    lines = [line for page in pages for line in page.splitlines()]
    assert not any(line.startswith("assistant") for line in lines)
    assert all(page.count("</memory>") == 1 for page in pages)
    assert "".join(pages).count("猫") == 300


def test_a_period_comes_in_order_with_no_turn_left_out(quick_store):
    for n in range(-2, 42):  # Ten a day share one time, as imported turns do.
        at = MAY + timedelta(days=n // 10)
        quick_store.remember(AL, f"Entry <{n}> of the diary", reply="Noted. " * 40, at=at)
    pages = read_on(quick_store, since="2024-05-01", until="2024-05-04")
    blocks = "".join(page.partition("</memory>")[0] for page in pages)
    assert (len(pages) > 1, re.findall(r"<(-?\d+)>", blocks)) == (True, [*map(str, range(40))])


def test_dates_are_the_users_own_days_and_narrow_a_query(quick_store):
    quick_store.remember(AL, "The kiln cracked", at=datetime(2024, 4, 30, 22, tzinfo=UTC))
    quick_store.remember(AL, "The kiln is mended", at=datetime(2024, 6, 2, tzinfo=UTC))
    tokyo = Scope(AL, timezone="Asia/Tokyo", remember=False)
    found = use(quick_store, scope=tokyo, query="kiln", since="2024-05", until="2024-05")
    assert ("cracked" in found, "mended" in found) == (True, False)
    assert use(quick_store, since="2024-05", until="2024-05") == "Nothing was found."
    assert "cracked" in use(quick_store, query="Worüber sprachen wir?", until="2024-04-30")
    assert "cracked" in use(quick_store, since="20240430", until="20240430")


def test_neither_a_key_nor_a_period_reaches_past_the_scope(quick_store):
    for key, project, day in [("old", "zeus", 0), ("secret", "apollo", 2), ("own", "zeus", 3)]:
        at, metadata = MAY + timedelta(days=day), {"project": project}
        quick_store.remember(
            AL, f"The {key} plan", key=key, at=at, thread_id="t", metadata=metadata
        )
    quick_store.remember(user_namespace("bo"), "Bo's plan", key="bos")
    zeus = Scope(AL, filter={"metadata.project": "zeus", "at": {"$gte": "2024-05-02"}})
    for arguments in ({"key": "own"}, {"since": "2024"}):
        found = use(quick_store, scope=zeus, **arguments)
        assert re.findall(r"user: The (\w+) plan", found) == ["own"]
    for key in ("secret", "old", "bos"):
        for tool in ("search_memory", "forget_memory"):
            assert "no note with that key" in use(quick_store, tool, zeus, key=key)
    assert quick_store.get_note(AL, "secret")


def test_a_short_key_can_be_forgotten(quick_store):
    quick_store.remember(AL, "Write a chunked loader", reply=CODE, key="loader")
    short = re.search(r"\[cut: key (\w+)\]", use(quick_store, query="chunked loader"))[1]
    assert use(quick_store, "forget_memory", key=short) == "Erased."
    assert quick_store.get_note(AL, "loader") is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give a query, a key, or dates"),
        ({"since": "last week"}, "Write a date as 2024-05-07"),
        ({"since": "2024-06", "until": "2024-05"}, "since is after until"),
        ({"key": "abcdef/2"}, "no note with that key"),
        ({"since": "0001-01-01", "until": "9999-12-31"}, "Nothing was found"),
    ],
)
def test_the_model_is_told_what_was_wrong(quick_store, arguments, message):
    assert message in use(quick_store, **arguments)


def test_a_page_holds_no_words_of_a_note_that_has_just_expired(open_store, skip_ahead):
    llm = evolver(lambda shown: {"summary": "Takes a pill for the migraine."})
    store = open_store(llm=llm, embeddings=InstantEmbeddings(), ttl={"sweep_interval_minutes": 999})
    store.remember(AL, "I get migraine", thread_id="t", ttl=60)
    store.remember(AL, "I take a pill for it", reply=CODE, thread_id="t", key="pill")
    assert store.flush(60)
    assert "Takes a pill for the migraine" in use(store, since="2000")
    skip_ahead(61)
    page = use(store, since="2000")
    assert ("pill" in page, "migraine" in page) == (True, False)
