"""Taking a customer out of a text that was written about their conversation.

Every name and code is cut unless something speaks for it. The LLM may vouch for an error code or
a product, but never for what the conversation itself marks as a person's: by the field of a tool
call that holds it, or by the words before it. The English words below only add such evidence.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from ..model.record import Record
from .english import ROLES
from .redaction import redact_secrets
from .vocabulary import is_german
from .words import stems

GAP = "[…]"

_PEOPLE = "customer client user owner holder passenger guest patient member contact recipient"
_PLACES = "address street city town zip zipcode postcode postal"
_NUMBERED = (
    "id uuid number no nr ref reference account order reservation booking confirmation ticket case "
    "invoice payment card iban phone mobile tel email mail username login serial pin passport ssn "
    "dob birthday birthdate ip"
)
_THINGS = "error err fault status product model item sku device plan version firmware app"
_PERSON, _PLACE, _IDENTIFIER, _THING = (
    frozenset(each.split()) for each in (_PEOPLE, _PLACES, _NUMBERED, _THINGS)
)
_LABELS = _PERSON | _PLACE | _IDENTIFIER

# Scripts with no spaces, or with particles that are joined to a name.
_JOINED = "\u0590-\u06ff\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"(?:[^\W_{_JOINED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])"
_WORD = re.compile(f"{_LETTER}+")
_CODE = rf"{_LETTER}+(?:(?:[-_.+@/:%=?&]|://){_LETTER}+)*"
_SPACED_DIGITS = r"\+?\(?\d++(?:[ ().-]{1,2}\d++){0,8}\)?(?: |\)[ -]?)\d+(?:[.-]\d+)*\b"
_TOKEN = re.compile(f"{_SPACED_DIGITS}|{_CODE}")
_QUANTITY = re.compile(r"\d{1,3}(?:[.:/-]\d{1,2})?(?:[a-z]{0,4}|(?:-[a-z]+)+)", re.IGNORECASE)
# The usual shapes of an error code and a version, which are too short to number a customer.
_SHORT_CODE = re.compile(r"[a-z]{1,4}[-_]?\d{1,3}|0x[\da-f]+|v?\d\.\d\d?\.\d", re.IGNORECASE)
_LOCATOR = re.compile(r"@|://|\w\w\.[a-z]{2,}", re.IGNORECASE)  # An email address or a link.
_PHONE_DIGITS = 7
_NAME_WORDS = 4
_METADATA_CHARS = 4_000
_PART_CHARS = 4  # A piece of a number, such as a card's last digits, identifies from this length.

_FIELD = re.compile(
    r"""(?<!\w)(?P<key>\w{1,40}(?:\ \w{1,20})?)[\\"'*]{0,2}\ ?[:=][\\*\ ]{0,4}
    (?:(?P<quote>["'])(?P<quoted>.*?)(?:\\?(?P=quote)(?!\w)|$)
    |\[(?P<listed>[^\[\]{}]*)\]|(?P<bare>[^\n,;:={}\[\]]*)(?![\w"']*[:=]))""",
    re.VERBOSE,
)
_BETWEEN = r"""[\s:#*"'=(]{1,6}"""
_LINKING = "is|are|was|code|ending|ends|in|with"


def _after(labels: Iterable[str]) -> re.Pattern[str]:
    label = f"(?:{'|'.join(sorted(labels))})s?"
    chain = rf"\b{label}\.?(?:{_BETWEEN}(?:{_LINKING})){{0,3}}{_BETWEEN}"
    return re.compile(rf"{chain}(?=((?:{_TOKEN.pattern})(?:(?:,| and) {_CODE}){{0,8}}))", re.I)


_AFTER_LABEL, _AFTER_THING = _after(_LABELS), _after({*_THING, "code"})
_ASKS_FOR_LABEL = re.compile(r"\byour (?:\w+ )?(?:id|number|reference|name|address)\b", re.I)
_RUN = rf"{_LETTER}+(?:[ '’-]{_LETTER}+){{0,{_NAME_WORDS - 1}}}"
_NAMED = re.compile(rf"\b(?:my (?:\w+ )?(?:sur)?name(?: is|['’]s)|mrs?\.?|ms\.) (?=({_RUN}))", re.I)
_GREETED = re.compile(
    rf"\b(?:i am|i['’]?m|this is|hi|hello|hey|dear|thanks|thank you|regards),?\s+(?=({_RUN}))", re.I
)
_LIVES_AT = re.compile(
    rf"(?:\baddress is|\blives? (?:at|in|on)) ({_RUN})"
    rf"|\b(\d+\w? (?:{_LETTER}+ ){{1,3}}(?:street|st|road|rd|avenue|ave|lane|boulevard|blvd))\b",
    re.I,
)
_POSTCODE = re.compile(r"\b[a-z]{1,2}\d[a-z\d]? \d[a-z][a-z\d]\b", re.I)  # Its halves are short.
_OWNED = re.compile(rf"\b(?:my|our|your|the|an?) (?=({_RUN}))", re.I)  # A person takes no article.
_SENTENCE_START = re.compile(r"""(?:\A|[.!?:;\n])[\s\W]{0,8}\Z""")


class _Field(NamedTuple):
    key: list[str]
    value: str
    is_quoted: bool
    span: tuple[int, int]


class Anonymiser:
    """Knows what identifies the customer of some turns.

    Args:
        labels: Ids that are not in the turns, such as the labels of their namespace.
        private: What the LLM takes to identify someone.
        vouched: What the LLM takes for error codes and product names.
    """

    def __init__(
        self,
        turns: Sequence[Record],
        labels: Iterable[str] = (),
        private: Iterable[str] = (),
        vouched: Iterable[str] = (),
    ) -> None:
        self._names: set[str] = set()  # Cut wherever they stand.
        self._private: set[str] = set()  # Cut, unless they stand as ordinary words.
        self._suspect: set[str] = set()  # Likewise, but the LLM can vouch for them.
        self._phrases: set[str] = set()
        self._public: set[str] = set()
        # The stems of the words that the desk writes in small letters.
        self._ordinary: set[int] = set(stems(" ".join(_LABELS | ROLES)))
        self._vouched = {key for term in vouched for key in _keys(term)}
        self._tools = {step.tool for turn in turns for step in turn.steps}
        self._given: set[str] = set()  # The words of the customer and the tools.
        self._capitalises_nouns = is_german(" ".join(turn.text[:200] for turn in turns[:20]))
        for each in (*map(unquote, labels), *private):
            self._add_private(each)
        self._read_turns(turns)

    def __call__(self, text: str) -> str:
        text = _visible(redact_secrets(text))
        self._read_cues(text)
        self._suspect |= self._given.intersection(self._capitalised(text))
        for phrase in sorted(self._phrases, key=len, reverse=True):
            text = re.sub(phrase, GAP, text, flags=re.IGNORECASE)
        text = _TOKEN.sub(lambda found: GAP if self._identifies(found) else found[0], text)
        gap = re.escape(GAP)
        # A house number goes with its street.
        text = re.sub(rf"(?:\b\d+\w? )?{gap}(?: \d+\w?\b(?![ -]\w))?", GAP, text)
        return re.sub(rf"{gap}(?:[ ,'’()-]{{0,3}}{gap})+", GAP, text)

    def _identifies(self, found: re.Match[str]) -> bool:
        token, key = found[0], _key(found[0])
        if token in self._tools:
            return False
        is_plain = token.islower() or _starts_sentence(found)
        if any(self._is_private(word, is_plain) for word in {token, *_WORD.findall(token)}):
            return True
        if not (_is_code(token) or _LOCATOR.search(token)):
            return any(map(self._is_suspect, _WORD.findall(token)))
        known = (each for each in self._private if _has_digit(each) and len(each) >= _PART_CHARS)
        if any(each in key or (len(key) >= _PART_CHARS and key in each) for each in known):
            return True
        if key in self._public and not _LOCATOR.search(token):
            return False
        is_long = sum(map(str.isdigit, token)) >= _PHONE_DIGITS
        is_vouched = key in self._vouched and not (is_long or "@" in token or "/" in token)
        return not (is_vouched or _SHORT_CODE.fullmatch(token))

    def _is_private(self, word: str, is_plain: bool) -> bool:
        key = _key(word)
        if key in self._names:
            return bool(stems(word)) or not is_plain  # "Will" is cut, and "will" is not.
        if key in self._private:
            return not (is_plain and self._is_ordinary(word))
        inflected = (n for n in self._names if len(n) >= _PART_CHARS and key.startswith(n[:-1]))
        return word.istitle() and not self._is_ordinary(word) and any(inflected)

    def _is_suspect(self, word: str) -> bool:
        key = _key(word)
        is_excused = key in self._public or key in self._vouched or self._is_ordinary(word)
        is_agents_own = word.islower() and key not in self._given  # As in "Basic Economy".
        return key in self._suspect and not (is_excused or is_agents_own)

    def _is_ordinary(self, word: str) -> bool:
        return word.isalpha() and stems(word) <= self._ordinary

    def _read_turns(self, turns: Sequence[Record]) -> None:
        was_asked, heard = False, set[str]()
        for turn in turns:
            self._add_name(turn.speaker or "")
            self._private.add(_key(turn.thread_id or ""))
            self._read((turn.metadata or "")[:_METADATA_CHARS])
            self._read(turn.text)
            codes = {_key(t) for t in _TOKEN.findall(turn.text) if _is_code(t)} - heard
            if was_asked:  # An answer to "What is your account number?" has no label of its own.
                self._vouched -= codes
            was_asked, heard = bool(_ASKS_FOR_LABEL.search(turn.reply or "")), heard | codes
            desk = [self._read(turn.reply or "", is_reply=True)]
            for step in turn.steps:
                self._read(step.arguments, step.tool)
                desk += step.tool, self._read(step.result, step.tool)
            plain = (t for t in _TOKEN.findall(" ".join(desk)) if not _is_identifier(t))
            self._ordinary |= stems(" ".join(filter(str.islower, _WORD.findall(" ".join(plain)))))

    def _read(self, text: str, tool: str = "", *, is_reply: bool = False) -> str:
        """Gather the evidence in a text, and return what is left of it without people's fields."""
        text = _visible(re.sub(r"\\u([\da-fA-F]{4})", lambda code: chr(int(code[1], 16)), text))
        self._read_cues(text)
        self._suspect.update(self._capitalised(text))
        self._given.update(() if is_reply else _keys(text))
        for match in _AFTER_THING.finditer(text):
            self._public.update(_key(t) for t in _TOKEN.findall(match[1])[:1] if _is_code(t))
        for match in _OWNED.finditer(text):
            name = _leading_capitals(match[1])
            if not name:
                self._ordinary |= stems(match[1].split()[0])
            elif (_PLACE | _IDENTIFIER).isdisjoint(_keys(match[1])[: len(name.split()) + 1]):
                self._public.update(_keys(name))
        rest, done, fields = [], 0, list(_fields(text))
        for at, field in enumerate(fields):
            beside = [word for other in fields[max(at - 1, 0) : at + 2] for word in other.key]
            if self._read_field(field, {*beside, *_key_words(tool)}):
                rest.append(text[done : field.span[0]])
                done = field.span[1]
        return re.sub(f"{_GREETED.pattern}\\w+(?=[,.!]|$)", "", " ".join([*rest, text[done:]]))

    def _read_field(self, field: _Field, beside: set[str]) -> bool:
        """Whether the field holds something of a person's."""
        *qualifiers, head = field.key
        tokens = _TOKEN.findall(field.value)
        is_short = len(tokens) <= _NAME_WORDS
        is_of_thing = _THING.intersection(field.key[-2:]) or field.key == ["code"]
        if is_of_thing and head not in _LABELS - {"id", "number"}:
            self._public.update(_keys(field.value) if is_short and head != "error" else ())
            return False
        if head.endswith("name") and head not in _IDENTIFIER:
            if qualifiers or beside.isdisjoint(("product", "item", "sku")):
                self._add_name(field.value if is_short else _leading_capitals(field.value))
                return True
        elif _PLACE.intersection(field.key):
            self._add_private(field.value)
            return True
        elif head in _LABELS or (head == "code" and _LABELS.intersection(qualifiers)):
            if head in _PERSON and is_short:
                self._add_name(field.value if field.is_quoted else _leading_capitals(field.value))
            for token in tokens:
                if _is_identifier(token) or (field.is_quoted and len(tokens) == 1):
                    self._add_private(token)
        return False

    def _read_cues(self, text: str) -> None:
        for token in _TOKEN.findall(text):
            if "@" in token:
                self._add_private(token)
        for match in _AFTER_LABEL.finditer(text):
            for token in filter(_is_identifier, _TOKEN.findall(match[1])):
                self._add_private(token)
        for match in _NAMED.finditer(text):
            self._add_name(_leading_capitals(match[1]) or _before_stop_word(match[1], 2))
        for match in _GREETED.finditer(text):
            name, said = _leading_capitals(match[1]), _before_stop_word(match[1], _NAME_WORDS)
            if not name and len(said.split()) <= 2 and not re.search(r"ing\b", said):
                name = said  # A name in small letters ends its clause, and a verb goes on.
            self._private.update(_keys(name))
        for postcode in _POSTCODE.findall(text):
            self._add_private(postcode)
        for match in _LIVES_AT.finditer(text):
            self._add_private(match[2] or _before_stop_word(match[1], _NAME_WORDS))

    def _capitalised(self, text: str) -> Iterator[str]:
        """The words whose capital is not explained by their place."""
        run: list[re.Match[str]] = []
        for found in [*(w for w in _WORD.finditer(text) if w[0][0].isupper()), None]:
            if run and not (found and text[run[-1].end() : found.start()] in (" ", "-", "'", "’")):
                after = text[run[-1].end() : run[-1].end() + 3].lstrip("*")
                is_heading = after.startswith(":")
                is_signature = after[:1] in ("", "\n") and text[: run[0].start()][-1:] == "\n"
                explained = self._capitalises_nouns + _starts_sentence(run[0])
                if is_signature or not (is_heading or len(run) <= explained):
                    yield from (_key(word[0]) for word in run if not _is_acronym(word[0]))
                run = []
            run += [found] if found else []

    def _add_name(self, name: str) -> None:
        self._add_private(name)
        plain = (token for token in _TOKEN.findall(name) if not _is_code(token))
        self._names.update(key for token in plain for key in _keys(token) if len(key) > 1)
        self._names -= _LABELS | ROLES

    def _add_private(self, text: str) -> None:
        text = _visible(text)
        for token in _TOKEN.findall(text):
            words = _keys(token.partition("@")[0])
            # An id may be made of a name, but `gift_card_1234` only says what it numbers.
            has_name = "@" in token or _IDENTIFIER.isdisjoint(words)
            pattern = r"\d{4,}|\D{2,}" if has_name else r"\d{4,}"
            parts = (part for word in words for part in re.findall(pattern, word))
            self._private.update([_key(token)] if len(token) > 2 else [], parts)
        self._phrases.update(map(re.escape, re.findall(f"[{_JOINED}]{{2,}}", text)))
        if 1 < len(words := text.split()) <= 2 * _NAME_WORDS:
            phrase = r"[\s,]+".join(map(re.escape, words))
            self._phrases.add(rf"(?<!\w){phrase}(?!\w)")


def _fields(text: str) -> Iterator[_Field]:
    """Named values, in JSON that may be cut off, in Python's notation or in prose."""
    for match in _FIELD.finditer(text):
        form = next(name for name in ("quoted", "listed", "bare") if match[name] is not None)
        if key := _key_words(match["key"]):
            yield _Field(key, match[form], form != "bare", match.span(form))


def _key_words(key: str) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)
    singular = ((word, word.removesuffix("s")) for word in map(str.lower, words))
    return [one if one in _LABELS or one in _THING or one == "name" else w for w, one in singular]


def _visible(text: str) -> str:
    normal = unicodedata.normalize("NFKC", text.replace("…", "\0")).replace("\0", "…")
    return "".join(char for char in normal if unicodedata.category(char) not in ("Cf", "Cs"))


def _key(token: str) -> str:
    """The same for every way to write a token: its case, accents and separators are dropped."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", token.casefold())))


def _keys(text: str) -> list[str]:
    """The keys of a text's words in order, and then those of its compound tokens."""
    return list(dict.fromkeys(map(_key, (*_WORD.findall(text), *_TOKEN.findall(text)))))


def _has_digit(token: str) -> bool:
    return any(map(str.isdigit, token))


def _is_code(token: str) -> bool:
    return _has_digit(token) and not _QUANTITY.fullmatch(token)


def _is_identifier(token: str) -> bool:
    """Whether a token that follows a label, such as "account", could be its value."""
    is_number = token.isdigit() and len(token) > 2
    is_capitals = token.isupper() and not _is_acronym(token)
    return _is_code(token) or is_number or is_capitals or "@" in token


def _is_acronym(word: str) -> bool:
    return word.isupper() and len(word) <= _PART_CHARS


def _starts_sentence(found: re.Match[str]) -> bool:
    start = found.start()
    before = found.string[max(0, start - 9) : start]
    return bool(_SENTENCE_START.search(before if start <= 9 else f"x{before}"))


def _leading_capitals(text: str) -> str:
    words = text.split()
    return " ".join(words[: next((n for n, w in enumerate(words) if w.islower()), len(words))])


def _before_stop_word(text: str, most: int) -> str:
    words = text.split()[:most]
    return " ".join(words[: next((n for n, w in enumerate(words) if not stems(w)), most)])
