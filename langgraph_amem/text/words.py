"""What a text says, word by word."""

import re

from .terms import query_terms

_WORD = re.compile(r"\w+")
_SMALL_TALK = """
    a afternoon ah all alright am amazing and appreciate are awesome been brilliant bye care
    cheers cool day do doing evening excellent fine for going good goodbye goodnight got great
    ha haha have hello hey hi hiya hmm how i is it later lol lot m makes meet morning nice night
    no nope noted now oh ok okay perfect please re really right s see sense so soon sounds sure
    take talk thank thanks that the thx to today too up very welcome well worries wow yeah yep
    yes yo you your
    danke hallo tschüss bonjour merci salut hola gracias adiós ciao grazie olá obrigado obrigada
    привет спасибо пока 你好 谢谢 再见 好的 こんにちは ありがとう 안녕하세요 감사합니다
"""
_SMALL_TALK_WORDS = frozenset(_SMALL_TALK.split())
# Outside these phrases, their words ask for something: "how much is it?"
_SMALL_TALK_PHRASES = re.compile(
    r"\b(?:(?:so|very) much|many thanks|no problem|what s up|(?:your|the) help|are things"
    r"|(?:hi|hello|hey|are you) there)\b"
)


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def stems(text: str) -> frozenset[int]:
    """Hashes of the stemmed words, without stop words."""
    return frozenset(query_terms(text))


def is_small_talk(text: str) -> bool:
    """A greeting or an acknowledgement, and nothing more."""
    if len(text) >= 200:
        return False
    return _SMALL_TALK_WORDS.issuperset(_SMALL_TALK_PHRASES.sub("", " ".join(words(text))).split())


def clip(text: str, limit: int) -> str:
    """At most `limit` characters, from both ends: a request often follows what was pasted."""
    if len(text) <= limit:
        return text
    tail = limit // 3
    return f"{text[: limit - tail - 3]} … {text[len(text) - tail :]}"
