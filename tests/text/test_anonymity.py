"""What code cuts out of a lesson, whatever the LLM wrote or vouched for."""

import pytest

from langgraph_amem.model.record import Record, ToolUse
from langgraph_amem.text.anonymity import GAP, Anonymiser


def turn(text="It is broken.", reply=None, result=None, arguments="", **fields):
    steps = (ToolUse("look_up", arguments, result or ""),) if result or arguments else ()
    return Record(
        ("a",), "k", "s", "episode", 0, 0, 0, text=text, reply=reply, steps=steps, **fields
    )


MARKED = [
    (turn("My name is Maria Lindqvist."), "Maria Lindqvist"),
    (turn("my name is maria lindqvist and it broke", "thanks maria"), "Lindqvist"),
    (turn("i'm maria lindqvist, it broke", "thanks maria."), "Maria"),
    (turn("Hi, I'm José Núñez"), "Jose Nunez"),
    (turn("It broke", "Thanks, Priya. Let me look."), "Priya"),
    (turn("It broke", speaker="Okonkwo"), "Okonkwo"),
    (turn("My account number is 88-1234-XY"), "88-1234-XY"),
    (turn("My account number is 88-1234-XY"), "881234XY"),
    (turn("account A-471"), "A-471"),
    (turn("The reservation IDs are XEHM4B and UHDAHF."), "UHDAHF"),
    (turn("Card ending in 4471"), "4471"),
    (turn("Write to m.lindqvist@example.org"), "m.lindqvist@example.org"),
    (turn("Write to m.lindqvist@example.org"), "Lindqvist"),
    (turn("Call +47 912 34 567"), "+47 912 34 567"),
    (turn("Call (415) 555-0132"), "415.555.0132"),
    (turn("ship it to 12 elm street please"), "12 Elm Street"),
    (turn("I live at Strandgaten 18"), "Strandgaten 18"),
    (turn("It is in Leeds LS1 4AB"), "LS1 4AB"),
    (turn("See https://example.org/u/77"), "https://example.org/u/77"),
    (turn(arguments='{"user_id":"aarav_garcia_1177"}'), "aarav_garcia_1177"),
    (turn(arguments='{"user_id":"aarav_garcia_1177"}'), "Garcia"),
    (turn(arguments="customerId='K7Q2'"), "K7Q2"),
    (turn(result='{"name": {"first_name": "Lei", "last_name": "Ito"}, "ad'), "Lei Ito"),
    (turn(result="{'name': 'Bill Price'}", reply="the bill has the price"), "Bill Price"),
    (turn(result='{"name": "Ren\\u00e9e"}'), "Renée"),
    (turn(result='{"reservations": ["M05KNL", "UHDAHF"]}'), "UHDAHF"),
    (turn(result='{"address1": "833 Highland Drive", "zip": "80211"}'), "833 Highland Drive"),
    (turn(result="Account holder: Tomasz Wrona\nPlan: Fibre"), "Wrona"),
    (turn(result='{"name": "Иван Петров"}'), "Петрову"),
    (turn(result='{"name": "王小明"}'), "王小明"),
    (turn(metadata='{"customer":"Initech"}'), "Initech"),
    (turn(thread_id="ZD-204"), "ZD-204"),
]
UNMARKED = [
    (turn("Maria Lindqvist here. It broke."), "Maria Lindqvist"),
    (turn("It broke.\nBest,\nKofi"), "Kofi"),
    (turn("It broke at my sister Anneke's flat in Ghent"), "Anneke"),
    (turn("It broke. ZX81920 is mine."), "ZX81920"),
    (turn("The password was hunter2"), "hunter2"),
]


def spellings(secret):
    return {secret, secret.lower(), secret.upper()} if secret != "Петрову" else {secret}


@pytest.mark.parametrize(("said", "secret"), MARKED, ids=[secret for _, secret in MARKED])
def test_what_the_ticket_marks_as_a_persons_is_cut_though_the_llm_vouches_for_it(said, secret):
    for written in spellings(secret):
        anonymous = Anonymiser([said], vouched=[written])
        assert anonymous(f"Fixed it for {written} today") == f"Fixed it for {GAP} today"


@pytest.mark.parametrize(("said", "secret"), UNMARKED, ids=[secret for _, secret in UNMARKED])
def test_a_name_or_code_that_nothing_speaks_for_is_cut(said, secret):
    for written in spellings(secret):
        assert Anonymiser([said])(f"Fixed it for {written} today") == f"Fixed it for {GAP} today"


def test_the_answer_to_a_request_for_a_number_cannot_be_vouched_for():
    turns = [turn("It shows XK9000F", "What is your account number?"), turn("QQ48213")]
    anonymous = Anonymiser(turns, vouched=["XK9000F", "QQ48213"])
    assert anonymous("XK9000F for QQ48213") == f"XK9000F for {GAP}"


def test_the_namespace_and_the_llms_own_list_count_too():
    anonymous = Anonymiser([turn("我是李雷，坏了")], ["ana@example%2Ecom"], private=["李雷"])
    assert anonymous("李雷的路由器显示E-417, says ana") == f"{GAP}的路由器显示E-417, says {GAP}"


@pytest.mark.parametrize(
    ("said", "lesson", "vouched"),
    [
        (turn("I'm Ana Ruiz. My router shows E-417"), "The router shows E-417", []),
        (turn("My Nighthawk AX3000 drops"), "A Nighthawk AX3000 drops on 2.4GHz for 30 s", []),
        (turn("Setup stops with error 0x80070057"), "Setup stops with 0x80070057", []),
        (turn("Since Tuesday Quill Sync gives ORA-00942"), "Quill Sync gives ORA-00942", None),
        (turn(result='{"firmware": "10.2.1904"}'), "look_up gave firmware 10.2.1904", []),
        (turn(result='{"name": "Water Bottle", "product_id": "84"}'), "A Water Bottle leaks", None),
        (turn(result='{"error_code": "PAY_4402"}'), "It failed with PAY_4402", []),
        (turn("My name is Will Okoro"), "A reset will do", []),
        (turn(result='{"city": "New York"}', reply="a new flight"), "Booked a new flight", []),
        (turn(reply="Not for Basic Economy fares"), "Refused for basic economy", []),
        (turn("Das Gerät zeigt einen Fehler, und das ist nicht gut"), "Ein Fehler am Gerät", []),
    ],
)
def test_codes_products_tools_and_ordinary_words_stay(said, lesson, vouched):
    assert Anonymiser([said], vouched=[lesson] if vouched is None else vouched)(lesson) == lesson
