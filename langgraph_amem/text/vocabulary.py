"""Finding the words of one text in another, in any letter case and script."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from qdrant_edge import Bm25, Bm25Config, Language, TokenizerType

from .terms import Terms, exact_terms
from .words import stems, words

GAP = "[…]"
_START_CHARS = 5  # This much of a word stands in for its other forms.
_CUE_CHARS = 4
# These scripts have no spaces, or join particles to a word, so their words are runs of characters.
_SYLLABLES = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Kana, Han and Hangul.
_LETTERS = "\u0e00-\u109f\u1780-\u17ff"  # Thai to Myanmar, and Khmer.
_VOWEL_SIGNS = "\u0900-\u0963\u0970-\u0dff"  # Those of Indic scripts, which `\w` leaves out.
_RUN = re.compile(
    rf"\d{{4}}-\d\d(?:-\d\d)?(?!\d)|[{_SYLLABLES}]+|[{_LETTERS}]+"
    rf"|(?:[^\W_{_SYLLABLES}{_LETTERS}]|[{_VOWEL_SIGNS}])+"
)
_ASCII_RUN = re.compile(r"\d{4}-\d\d(?:-\d\d)?(?!\d)|[a-z\d]+")  # The same, and much quicker.
_UNSPACED = re.compile(f"[{_SYLLABLES}{_LETTERS}]")
_HAN = re.compile("[\u3400-\u9fff]")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u064b-\u065f]")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ESCAPE = re.compile(r"\\(?:u([\da-fA-F]{4})|[nrt])")
_MAX_CUED_CHARS, _MAX_CUES = 50_000, 4_000
_UNCUED = "~"  # A text past these limits has this cue alone, and every look-up finds it.
_LANGUAGE_CHARS = 1_000  # Enough to tell the language of a message.
_ENGLISH_WEIGHT = 1.5  # "Has a son" is English, though all its words are Spanish stop words too.
_LANGUAGES = [name for name in dir(Language) if name.istitle() and name != "Hinglish"]
_CHUNK = re.compile(r"\S+")


def plain(text: str) -> str:
    """Without case or accents, and with the digits of every script as 0 to 9."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).replace("\u0131", "i")
    digits = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), bare)
    return unicodedata.normalize("NFC", digits)


def runs(text: str) -> list[str]:
    """A text's words, in `plain` form. Where a script has no spaces, a phrase is one run."""
    return (_ASCII_RUN if text.isascii() else _RUN).findall(plain(text))


def is_unspaced(run: str) -> bool:
    return bool(_UNSPACED.match(run))


def pieces(run: str) -> list[str]:
    """The overlapping parts of an unspaced run that are about as telling as a word."""
    size = 3 if run[0] < "\u3040" else 2
    return [run[at : at + size] for at in range(max(1, len(run) - size + 1))]


def tokens(text: str) -> list[str]:
    """The distinct words of a text. Those of code and JSON count too, as in `isPregnant`."""
    text = _ESCAPE.sub(lambda found: _unescaped(found[1]), text)
    parted = _HUMP.sub(" ", text)
    found = dict.fromkeys(runs(text if parted == text else f"{text} {parted}"))
    return list(dict.fromkeys(token for run in found for token in _tokens_of(run)))


def content_words(text: str) -> list[str]:
    """As `tokens`, without English stop words."""
    return [token for token in tokens(text) if not token.isascii() or _stem(token)]


def is_stop_word(word: str, language: str) -> bool:
    return not _bm25(language).embed_query(word).indices


def language_of(text: str, among: Iterable[str] = _LANGUAGES) -> str:
    """The language whose stop words are the most in a text. If in doubt, it is English."""
    said = set(words(text[:_LANGUAGE_CHARS]))

    def score(language: str) -> float:
        count = sum(is_stop_word(word, language) for word in said)
        return count * _ENGLISH_WEIGHT if language == "English" else count

    return max(("English", *among), key=score)


def is_german(text: str) -> bool:
    """German gives every noun a capital, so that one marks no name there."""
    return language_of(text, ["German"]) == "German"


def cue_terms(texts: Sequence[str]) -> Terms:
    """Index terms for the starts of all these words. `lookup_terms` finds them."""
    if sum(map(len, texts)) <= _MAX_CUED_CHARS:
        cues = set(map(_cue, tokens(" ".join(texts))))
        if len(cues) <= _MAX_CUES:
            return exact_terms(cues)
    return exact_terms([_UNCUED])


def lookup_terms(word: str) -> Terms:
    """Terms of which a text has one if its vocabulary `resembles` this word."""
    forms = (word, word[: _CUE_CHARS - 1], f"{word}s") if _is_english(word) else (word,)
    return exact_terms([*map(_cue, forms), _UNCUED]) | dict.fromkeys(_stem(word), 1.0)


def without_words(text: str, cut: Iterable[str]) -> str:
    """The text with a gap in place of each of these tokens, and of whatever is joined to it."""
    doomed = set(cut)
    return joined(_CHUNK.sub(lambda c: c[0] if doomed.isdisjoint(tokens(c[0])) else GAP, text))


def joined(text: str) -> str:
    """With one gap in place of each series of gaps."""
    return re.sub(rf"{re.escape(GAP)}(?:\W*{re.escape(GAP)})+", GAP, text)


class Vocabulary:
    """The words of a text."""

    def __init__(self, text: str) -> None:
        self._words = frozenset(tokens(text))

    def has(self, word: str) -> bool:
        """Whether it has this word, or another English form of it."""
        return word in self._words or (_is_english(word) and _stem(word) in self._stems)

    def resembles(self, word: str) -> bool:
        """Whether it has a word that begins alike, as the forms of one do in most languages."""
        start = word[: _START_CHARS if word.isascii() else _CUE_CHARS]
        return self.has(word) or (_is_inflected(word) and start in self._starts)

    def overlaps(self, word: str) -> bool:
        """Whether it resembles the word, or one is a part of the other, as in a compound."""
        if self.resembles(word) or not _is_inflected(word):
            return self.resembles(word)
        size = _START_CHARS + 1 if word.isascii() else _CUE_CHARS - 1
        parts = (word[at:] for at in range(1, len(word) - size + 1))
        return any(part in self._words for part in parts) or (
            len(word) >= size and word in self._text
        )

    @functools.cached_property
    def _stems(self) -> frozenset[frozenset[int]]:
        return frozenset(_stem(word) for word in self._words if _is_english(word)) - {frozenset()}

    @functools.cached_property
    def _starts(self) -> frozenset[str]:
        return frozenset(word[:size] for word in self._words for size in (_CUE_CHARS, _START_CHARS))

    @functools.cached_property
    def _text(self) -> str:
        return " ".join(self._words)


_stem = functools.lru_cache(maxsize=20_000)(stems)


@functools.cache
def _bm25(language: str) -> Bm25:
    stopwords = getattr(Language, language)
    return Bm25(Bm25Config(tokenizer=TokenizerType.Whitespace, stopwords=stopwords))


def _cue(token: str) -> str:
    return f"~{token[: 1 if is_unspaced(token) else _CUE_CHARS]}"


def _tokens_of(run: str) -> Iterator[str]:
    if is_unspaced(run):
        yield from (*pieces(run), *_HAN.findall(run))
    else:
        yield from (run, run.partition("-")[0])  # A date also has its year.


def _unescaped(code: str | None) -> str:
    return chr(int(code, 16)) if code and not 0xD800 <= int(code, 16) <= 0xDFFF else " "


def _is_english(word: str) -> bool:
    return word.isascii() and word.isalpha()


def _is_inflected(word: str) -> bool:
    """Whether its ending may vary. That of a number or a code may not."""
    long_enough = len(word) >= (_CUE_CHARS if word.isascii() else _CUE_CHARS - 1)
    return long_enough and not is_unspaced(word) and not any(map(str.isdigit, word))
