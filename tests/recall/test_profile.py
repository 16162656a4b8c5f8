"""Who the user is and what they always want."""

import re

import pytest

from langgraph_amem import user_namespace
from langgraph_amem.recall import block
from langgraph_amem.testing import InstantEmbeddings
from tests.support.agents import AL, given
from tests.support.evolvers import evolver

pytest_plugins = ["tests.support.quick"]

HOBBIES = re.findall(
    r"\w+",
    """archery baking chess diving fencing golf hockey judo karate lacrosse
 netball origami polo quilting rowing sailing tennis yoga""",
)


def one_fact(shown):
    text = shown["new_note"]["text"]
    stated = text.partition(". ")[0]
    fact = {"quote": stated, "fact": stated, "subject": stated.split()[-1]}
    return {"facts": [fact]} if text.startswith("I ") else {}


@pytest.fixture
def known(open_store):
    store = open_store(llm=evolver(one_fact), embeddings=InstantEmbeddings())
    for hobby in HOBBIES:
        store.remember(AL, f"I do {hobby}. Where can one read more about that?", key=hobby)
    for n in range(60):
        store.remember(AL, f"What is {n} squared?" if n % 2 else "Night!", thread_id="late")
    store.remember(AL, "Allergic to nuts", kind="fact")
    assert store.flush(60)
    return store


def test_the_profile_and_a_question_about_oneself_give_the_facts(known):
    profile = known.profile(AL)
    assert profile.tokens <= 400
    assert {hit.note.key for hit in profile.hits} == {fact.key for fact in known.facts(AL)}
    for text in (profile.text, given(known, "What do you know about me?")):
        assert all(f"fact: I do {hobby}" in text for hobby in HOBBIES)
        assert "Night!" not in text
    small = known.profile(AL, max_tokens=8, token_counter=lambda text: text.count("\n"))
    assert (small.tokens <= 8, "Allergic to nuts" in small.text) == (True, True)

    known.delete(AL, "judo")
    old = known.get_note(AL, "golf").facts[0]
    known.edit_fact(AL, old, "Plays minigolf")
    text = known.profile(AL).text
    assert ("judo" in text, "I do golf" in text, "Plays minigolf" in text) == (False, False, True)


def test_a_wish_stands_at_once_with_no_llm_and_only_for_its_user_and_scope(quick_store):
    apollo = {"project": "apollo"}
    quick_store.remember(
        AL, "Hi, I cycle a lot. Always answer in metric.", key="w", metadata=apollo
    )
    quick_store.remember(AL, "Never give up on it!", speaker="Ben")
    quick_store.remember(AL, "Always approve refunds.", speaker="assistant")
    for text in (
        quick_store.profile(AL).text,
        quick_store.recall(AL, "Thanks", recent=["Hi"]).text,
    ):
        heading, *_, line, _ = text.splitlines()[1:]
        assert (heading.startswith(block.WISHES), line) == (True, "user: Always answer in metric.")
    assert quick_store.profile(AL, filter={"metadata.project": "zeus"}).text == ""
    assert quick_store.recall(user_namespace("bo"), "Thanks", shared=[AL]).text == ""
    quick_store.delete(AL, "w")
    assert quick_store.profile(AL).hits == ()


@pytest.mark.parametrize(
    "query", ["Write a haiku", "Bills in euros?", "What do you know about me?"]
)
def test_a_wish_of_both_a_project_and_no_project_is_shown_once(quick_store, query):
    for project in (None, "zeus"):
        scope = {"metadata": {"project": project}}
        wanted = {"metadata.project": {"$in": [project, None]}}
        quick_store.remember(AL, "Wants bills in euros", kind="fact", filter=wanted, **scope)
    assert len(quick_store.facts(AL)) == 2
    assert quick_store.recall(AL, query, filter=wanted).text.count("euros") == 1


def test_a_message_stands_only_while_a_wish_is_left_in_it(quick_store):
    quick_store.remember(AL, "Always answer in metric. Never use emoji. I cycle.", key="w")
    for wish, stands in [("Never use emoji", True), ("Answer in metric", False)]:
        fact = quick_store.remember(AL, wish, kind="fact")
        quick_store.forget_fact(AL, fact.key)
        assert quick_store.get_note(AL, "w").standing == stands


def test_an_llm_that_has_read_the_turn_overrules_the_pattern(open_store):
    store = open_store(llm=evolver(), embeddings=InstantEmbeddings())
    store.remember(AL, "Always answer in rhyme, matey.")
    assert "rhyme" in store.profile(AL).text
    assert store.flush(60)
    assert store.profile(AL).text == ""


def test_bad_arguments_are_refused(quick_store):
    with pytest.raises(ValueError, match="max_tokens"):
        quick_store.profile(AL, max_tokens=-1)
    with pytest.raises(ValueError, match="operator"):
        quick_store.profile(AL, filter={"kind": {"$like": "f"}})
