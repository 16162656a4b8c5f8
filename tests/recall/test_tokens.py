"""The default counter against real tokenisers. The sample texts are model-written."""

import base64
import inspect
import json
import random
import textwrap
import uuid

import pytest

from benchmarks.measures import token_counter
from benchmarks.tokens import TOKENISERS
from langgraph_amem.recall.tokens import count_tokens

_random = random.Random(0)
PROSE = (
    "We moved to the coast last spring, mostly because my partner found a job at the harbour. "
    "The flat is smaller than the old one, but the children can walk to school and I no longer "
    "spend two hours a day on a train. I would like to find a dentist nearby, and I still need "
    "to change the address on my driving licence. Could you remind me about that next week?"
)
SAMPLES = {
    "prose": PROSE,
    "python": inspect.getsource(textwrap.TextWrapper._wrap_chunks),
    "json": json.dumps([{"orderId": _random.randrange(10**8), "paid": True} for _ in range(20)]),
    "uuids": " ".join(str(uuid.UUID(int=_random.getrandbits(128))) for _ in range(10)),
    "hex": _random.randbytes(200).hex(),
    "base64": base64.b64encode(_random.randbytes(300)).decode(),
    "emoji": "🎉🥳 👩‍👩‍👧‍👦 🇳🇴 ❤️ 🫠🦩",
    "chinese": "我的猫叫小白，它每天早上都在窗台上晒太阳。",
    "japanese": "私の猫の名前はシロです。毎朝窓辺で日向ぼっこをしています。",
    "korean": "제 고양이는 매일 아침 창가에서 햇볕을 쬡니다.",
    "russian": "Мою кошку зовут Мурка, и каждое утро она греется на подоконнике.",
    "german": "Meine Katze heißt Mieze und liegt jeden Morgen auf der Fensterbank.",
}


@pytest.mark.parametrize("tokeniser", TOKENISERS)
def test_it_does_not_undercount(tokeniser):
    real = token_counter(tokeniser)
    assert [kind for kind, text in SAMPLES.items() if count_tokens(text) < real(text)] == []


@pytest.mark.parametrize("tokeniser", TOKENISERS)
def test_it_wastes_under_a_quarter_on_english_prose(tokeniser):
    assert count_tokens(PROSE) < 1.25 * token_counter(tokeniser)(PROSE)


def test_only_the_empty_text_is_free():
    assert count_tokens("") == 0
    assert all(count_tokens(text) >= 1 for text in (" ", "a", "\n", "\0", "\ud83d", ".."))
