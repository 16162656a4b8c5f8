"""Threads in which the agent called tools are recalled with their endings."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from langgraph_amem import AMemStore, Step

AL = ("memories", "al")
START = datetime(2024, 3, 1, tzinfo=UTC)
TICKETS = {
    "K-101": ("My headphones arrived with a cracked band", "replace_item"),
    "K-202": ("I was charged twice for my subscription", "refund_charge"),
    "K-303": ("I want to move my delivery to another day", "reschedule"),
    "K-404": ("How much would the larger sofa cost?", "place_order"),
}
RECEIPT = {
    "customer": {"name": "Al", "address": "12 Long Road, Leeds", "tier": "silver"},
    "items": [{"sku": f"S-{n}", "title": f"Cushion {n}", "price": 10 + n} for n in range(6)],
    "refund": {"amount": 83.25, "method": "gift card"},
    "history": [{"event": "scanned", "depot": f"Depot {n}"} for n in range(6)],
}


@pytest.fixture(scope="module")
def desk():
    with AMemStore(":memory:") as store:
        for day, (order, (problem, tool)) in enumerate(TICKETS.items()):
            given = json.dumps({"order": order})
            turns = [
                (problem, "Please provide your user ID.", []),
                ("It is al_77", "Which order?", [Step("get_user", '{"id": "al_77"}', "found")]),
                (f"Order {order}", "That would cost $900.", [Step("quote", given, "900")]),
                ("Anything cheaper?", "With the voucher it would cost $750.", []),
                ("Fine, go ahead", f"Done for ${day}40.", [Step(tool, given, '{"ok": true}')]),
                ("Thanks, bye!", "Goodbye!", []),
            ]
            for text, reply, steps in turns:
                at = START + timedelta(9 * day)
                store.remember(AL, text, reply=reply, steps=steps, thread_id=order, at=at)
        store.remember(AL, "I am allergic to feathers, so no down in any sofa", thread_id="chat")
        store.flush()
        yield store


@pytest.mark.parametrize(
    ("query", "order"),
    [
        ("The band on my headphones has cracked again", "K-101"),
        ("You billed me two times this month", "K-202"),
        ("It's about K-303. What did you end up doing?", "K-303"),
    ],
)
def test_a_problem_that_comes_again_shows_how_it_ended(desk, query, order):
    problem, tool = TICKETS[order]
    text = desk.recall(AL, query, max_tokens=400).text
    assert f"user: {problem}" in text
    assert f"tool {tool}(order={order}) -> ok=true\nassistant: Done for" in text
    assert "provide your user ID" not in text


def test_the_price_that_was_paid_is_shown_and_leaves_room_for_the_user(desk):
    text = desk.recall(AL, "What did the larger sofa cost me?", max_tokens=400).text
    assert "Done for $340." in text
    assert "allergic to feathers" in text


def test_an_unrelated_request_brings_no_tool_calls(desk):
    assert "tool " not in desk.recall(AL, "Plan a weekend in Prague for me").text


def test_a_ticket_respects_exclude_and_the_filter(desk):
    ending = next(note for note in desk.notes(AL) if note.reply == "Done for $040.")
    query = "My headphones are cracked"
    assert "replace_item" not in desk.recall(AL, query, exclude=[ending.key]).text
    hits = desk.recall(AL, query, filter={"thread_id": {"$ne": "K-101"}}).hits
    assert hits
    assert all(hit.note.thread_id != "K-101" for hit in hits)


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("How much was my refund?", "refund{amount=83.25, method=gift card}"),
        ("What was the price of my S-4?", "items{sku=S-4, title=Cushion 4, price=14}"),
    ],
)
def test_a_json_result_is_excerpted_by_field(store, query, wanted):
    step = Step("get_order", '{"order": "K-9"}', json.dumps(RECEIPT))
    store.remember(AL, "Look up my order, its prices and my refund", steps=[step])
    found = store.recall(AL, query)
    assert wanted in found.text
    assert found.tokens < 250


def test_json_that_lost_its_middle_is_still_read_by_field(store):
    result = json.dumps({"log": ["a line of the log"] * 900, "refund_amount": 83.25})
    store.remember(AL, "Refund my order", steps=[Step("refund", "{}", result)])
    assert "refund_amount=83.25" in store.recall(AL, "What was the amount of my refund?").text


def test_a_turn_with_nine_calls_is_shortened_and_not_skipped(store):
    steps = [Step("get_order", f'{{"order": "K-{n}00"}}', json.dumps(RECEIPT)) for n in range(9)]
    store.remember(AL, "Check all of my orders", reply="All nine are on their way.", steps=steps)
    text = store.recall(AL, "Did you check my order K-300?", max_tokens=250).text
    assert "get_order(order=K-300)" in text
    assert "tool calls not shown" in text


def test_the_call_about_an_order_outranks_those_that_only_list_it(store):
    listing = json.dumps({"orders": ["K-7781", "K-2"], "notes": "Nothing to report. " * 40})
    lookups = [Step(f"list_page_{n}", "{}", listing) for n in range(8)]
    steps = [Step("void_order", '{"order": "K-7781"}', "done"), *lookups]
    store.remember(AL, "Go ahead", reply="That is done.", steps=steps)
    assert "tool void_order(order=K-7781)" in store.recall(AL, "K-7781?", max_tokens=300).text
