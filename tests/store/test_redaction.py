import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langgraph_amem import Step, redact_secrets, user_namespace
from langgraph_amem.testing import InstantEmbeddings

# The networks' published test numbers.
CARDS = [
    "4111111111111111",
    "5555555555554444",
    "2223003122003222",
    "378282246310005",
    "6011111111111117",
    "30569309025904",
    "3566002020360505",
    "6200000000000005",
]
FILLER = "a1B2c3D4e5F6g7H8i9J0" * 2
PREFIXES = """
    sk- sk-proj- sk-ant-api03- sk_live_ AIza ghp_ github_pat_ glpat- xoxb- hf_ gsk_ lsv2_pt_ xai-
    npm_ 123456789:AA
"""
KEYS = [
    *(prefix + FILLER for prefix in PREFIXES.split()),
    "AKIA" + "IOSFODNN7EXAMPLE",
    f"eyJ{FILLER}.{FILLER}.{FILLER}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{FILLER}\n{FILLER}\n-----END RSA PRIVATE KEY-----",
    f"-----BEGIN PRIVATE KEY-----\n{FILLER}\n{FILLER}",
]
GAPS = st.sampled_from(["", "", " ", "  ", "-", " - ", ".", "\n", "\u00a0", "\u2013", "\u200b"])


@given(st.sampled_from(CARDS), st.lists(GAPS, min_size=16, max_size=16))
def test_a_card_is_found_however_it_is_spaced(card, gaps):
    spaced = "".join(gap + digit for gap, digit in zip(["", *gaps], card, strict=False))
    assert redact_secrets(f"Use {spaced}, please") == "Use [card number], please"


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("4111 1111 1111 1111 12/29 123", "[card number] 12/29 123"),
        ("order 77 4111-1111-1111-1111", "order 77 [card number]"),
        ("4111111111111111, 5555 5555 5555 4444", "[card number], [card number]"),
        ("卡号４１１１ １１１１ １１１１ １１１１。", "卡号[card number]。"),
        (f"API_KEY='{FILLER}' next", "API_KEY='[secret]' next"),
        (f'{{"access_token": "{FILLER}"}}', '{"access_token": "[secret]"}'),
        (f"Authorization: Bearer {FILLER}", "Authorization: Bearer [secret]"),
        ("postgres://app:hunter2@db/shop", "postgres://app:[secret]@db/shop"),
        (json.dumps(f"key:\nsk-{FILLER}"), '"key:\\n[secret]"'),
    ],
)
def test_what_surrounds_a_secret_stays(text, redacted):
    assert redact_secrets(text) == redacted
    assert redact_secrets(redacted) == redacted


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:12])
def test_a_key_is_found(key):
    assert redact_secrets(f"Mine is {key} and it fails.") == "Mine is [secret] and it fails."


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111111111111112 shipped on 2026-12-25 at 14:30",
        "Call +47 22 33 44 55 about A-10293",
        "The time was 1766672098123 and the ratio 0.4111111111111111",
        "commit 74f3e85b94d1c0a7f3e85b94d1c0a7f3e85b94d1, id 123e4567-e89b-42d3-a456-426614174000",
        "A task-management-application-for-teams, and sk-learn-is-what-we-use-for-this",
        "I forgot my password: please reset it. The bearer responsibilities are max_tokens=1500.",
        "See https://example.com:8443/docs?mail=al@example.com",
        "\n".join(",".join(str(4000 + 7 * row * n) for n in range(8)) for row in range(200)),
    ],
    ids=lambda text: text[:12],
)
def test_ordinary_text_is_left_alone(text):
    assert redact_secrets(text) == text


def test_as_a_stores_redact_function(open_store):
    store = open_store(redact=redact_secrets, embeddings=InstantEmbeddings())
    step = Step("charge", json.dumps({"card": CARDS[0]}), "paid")
    note = store.remember(user_namespace("al"), f"Pay with {CARDS[0]}", steps=[step])
    assert note.text == "Pay with [card number]"
    assert note.steps[0].arguments == '{"card": "[card number]"}'


def test_each_store_on_a_folder_uses_its_own_redact(open_store, tmp_path):
    def masking(pattern):
        return lambda text: re.sub(pattern, "[x]", text)

    cards, numbers = (
        open_store(tmp_path, embeddings=InstantEmbeddings(), redact=masking(pattern))
        for pattern in (r"\d{16}", r"\d{3}-\d\d-\d{4}")
    )
    al, text = user_namespace("al"), "4111111111111111 and 123-45-6789"
    assert cards.remember(al, text).text == "[x] and 123-45-6789"
    cards.close()
    assert numbers.remember(al, text).text == "4111111111111111 and [x]"
    numbers.put(("files",), "key", {"text": text})
    assert numbers.get(("files",), "key").value == {"text": "4111111111111111 and [x]"}


def test_a_second_store_may_not_name_another_host_for_the_llm(open_store, tmp_path):
    from langchain_openai import ChatOpenAI

    def opened(port):
        llm = ChatOpenAI(model="local", base_url=f"http://127.0.0.1:{port}", api_key="none")
        return open_store(tmp_path, embeddings=InstantEmbeddings(), llm=llm, worker=False)

    opened(1), opened(1)
    with pytest.raises(ValueError, match="another llm"):
        opened(2)
