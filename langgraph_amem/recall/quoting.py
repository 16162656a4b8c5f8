"""Making stored text safe to put in a prompt, so that it cannot pass for the block's own marks."""

import json
import re
import unicodedata

from ..text.english import ROLES

# Controls, and the characters that Unicode says are drawn as nothing.
_INVISIBLE = (
    "\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    "\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_INVISIBLE_RUN = re.compile(f"[{_INVISIBLE}]+")
_JOINERS = frozenset({"\u200c", "\u200d", "\ufe0f", "\ufe0f\u200d"})
_ANGLES = "<＜﹤‹〈\u2329⟨˂ᐸ❮"
_FILLER = rf"(?:[^\w{_ANGLES}]|[_{_INVISIBLE}])"
_TAG_NAME = "memory"
_TAG = re.compile(rf"[{_ANGLES}](?=((?:{_FILLER}*+\w){{{len(_TAG_NAME)}}}))")
# A colon may end a label such as "assistant:", unless it is part of a time or a URL.
_LABEL_LIKE = re.compile(r"[:|：﹕︓∶꞉˸։«»](?<!\d:(?=\d))(?<!:(?=//))")
_PLAIN_NAME = re.compile(r"[a-z0-9]+(?:(?:[-_'.@]|\.? )[a-z0-9]+)*\.?", re.IGNORECASE | re.ASCII)
_PLAIN_VALUE = re.compile(r"(?:[\w .@/+$€£%#'!?…-]|(?<=\d)[:,](?=\d))+")
_ACCENT = re.compile("[\u0300-\u036f]")
_OWN_LABELS = "tool fact outcome note summary lesson person memory today the"
_LABELS = ROLES | set(_OWN_LABELS.split())


def inert(text: str) -> str:
    """Return `text` with everything that looks like `<memory>` or `</memory>` escaped.

    Nothing else changes, so this suits a live message. Another letter case, spaces, invisible
    characters and lookalike letters do not hide a tag.
    """
    if text.isascii() and "<" not in text:
        return text
    return _TAG.sub(lambda tag: "&lt;" if _spells_tag(tag[1]) else tag[0], text)


def one_line(text: str) -> str:
    """Return inert text on a single line, without the characters that a reader cannot see."""
    return inert(" ".join(_visible(text).split()))


def after_label(text: str) -> str:
    """Return what follows a label's colon: the text, or its lines, each of which starts with >."""
    if text.isprintable() or len(lines := inert(_visible(text)).rstrip().splitlines()) < 2:
        return f" {quoted(text)}"
    start = f" {lines.pop(0)}" if lines[0] == "…" else ""
    return start + "".join(f"\n> {line}" if line.strip() else "\n>" for line in lines)


def quoted(text: str) -> str:
    """Return `one_line(text)`, between « and » if a part of it could be read as a label."""
    text = one_line(text)
    return _in_quotes(text) if _LABEL_LIKE.search(text) else text


def value(text: str) -> str:
    """Return `one_line(text)`, between « and » if it could pass for more than one field."""
    text = one_line(text)
    return text if _PLAIN_VALUE.fullmatch(text) else _in_quotes(text)


def name(speaker: str) -> str:
    """Return a speaker's label. A name that could pass for a role or another name is quoted."""
    if speaker.isascii() and speaker.isalpha() and speaker.lower() not in _LABELS:
        return speaker
    letters = _ACCENT.sub("", unicodedata.normalize("NFD", speaker))
    if _PLAIN_NAME.fullmatch(letters) and re.split(r"[\W_]", letters.lower())[0] not in _LABELS:
        return speaker
    return f"person {literal(speaker)}"


def literal(text: str) -> str:
    """Return `text` as a JSON string in which every invisible character is spelled out."""
    shown = json.dumps(text, ensure_ascii=False)
    shown = _INVISIBLE_RUN.sub(lambda run: json.dumps(run[0])[1:-1], shown)
    return inert("".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in shown))


def _visible(text: str) -> str:
    is_plain = text.isascii() and text.isprintable()
    return text if is_plain else _INVISIBLE_RUN.sub(_joiner_or_nothing, text)


def _in_quotes(text: str) -> str:
    return "«" + text.replace("«", '"').replace("»", '"') + "»"


def _spells_tag(following: str) -> bool:
    letters = re.sub(_FILLER, "", following).lower()
    # Any letter outside ASCII may be a lookalike.
    return all(a == b or not a.isascii() for a, b in zip(letters, _TAG_NAME, strict=False))


def _joiner_or_nothing(run: re.Match[str]) -> str:
    """Emoji, Persian and the Indic scripts need their joiners."""
    before = run.string[max(0, run.start() - 1) : run.start()]
    return run[0] if run[0] in _JOINERS and not before.isascii() else ""
