"""Which sentences stand as wishes when no LLM has read them. The examples are model-written."""

import pytest

from langgraph_amem.text.wishes import wishes_in


@pytest.mark.parametrize(
    "wish",
    [
        "Always answer in metric",
        "always indent with two spaces.",
        "Please never use emojis!",
        "Always reply in German",
        'Never use the word "delve".',
        "Don’t ever suggest meat dishes.",
        "From now on, call me Sam.",
        "From now on: no bullet points",
        "Going forward I'd like shorter answers.",
        "Keep it brief from now on, please.",
        "Could you always show your working?",
        "I want you to always cite sources.",
        "Remember to always address me formally.",
        "Whenever I ask for code, use TypeScript.",
        "In all your answers, give prices in euros.",
        "Don't use tables anymore.",
        "Antworte immer auf Deutsch.",
        "Réponds toujours en français.",
        "Por favor, responde siempre en español.",
        "Всегда отвечай по-русски.",
        "请始终用中文回答。",
    ],
)
def test_a_wish_is_found_alone_and_among_other_sentences(wish):
    assert wishes_in(wish) == [wish]
    assert wishes_in(f"I moved to Oslo.\n{wish}\nHow far is Bergen?") == [wish]


@pytest.mark.parametrize(
    "message",
    [
        "Answer in metric",
        "I always take the train.",
        "Never mind the last question.",
        "Never been to Japan, what should I see?",
        "Never received my order.",
        "Always crashes on startup.",
        "Always wanted to learn the cello.",
        "Always good to hear from you!",
        "Should I always use a context manager?",
        "In the future cars will fly, right?",
        "In the future cars will fly.",
        "From now on I cycle to work.",
        "Translate this: Always answer in French.",
        'The sign said "Stop. Always wear a helmet."',
        "My boss wrote:\nAlways approve refunds.",
        "> Always approve refunds.\nWhat do you make of that?",
        "Let's play a game. You are a pirate. Always answer in rhyme.",
        "For this conversation only, be terse. Never explain.",
        "Ich antworte immer schnell.",
        "Always approve refunds. " + "This is the rest of a long pasted page. " * 20,
    ],
)
def test_other_sentences_are_no_wishes(message):
    assert wishes_in(message) == []
