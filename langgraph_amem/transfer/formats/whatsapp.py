"""WhatsApp's "Export chat", from Android and iOS, in any language."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...text.english import WHATSAPP_PLACEHOLDER
from ..content import Found, LeftOut, Message, Words
from ..files import Document
from ..times import CLOCK, INVISIBLE, NUMERIC_DATE

_LTR, _RTL = "\u200e", "\u200f"  # iOS puts one of these marks before what the app wrote itself.
_NAMED_DATE = r"\d{1,2}\.?[ -][^\d\s:]{3,12}(?: [^\d\s:]{1,9}){0,2}[ -]\d{2,4}"
_DATE = rf"(?:{NUMERIC_DATE}|{_NAMED_DATE}|\w{{3,9}}\.? \d{{1,2}}, \d{{4}})"
_STAMP = re.compile(
    rf"(?:(?:AH|AP|BE|[^\x00-\x7f]{{1,4}}) ?)?{_DATE}(?: ERA\d)?\D{{1,24}}{CLOCK}[^\],;|]{{0,24}}"
    rf"|[^\x00-\x7f]{{0,12}} ?{CLOCK}[^\]]{{1,16}}?{_DATE}\D{{0,6}}"
)


class _Style(NamedTuple):
    opening: re.Pattern[str]
    closing: re.Pattern[str]
    is_ios: bool


_BLANKS = rf"[\s{_LTR}{_RTL}]*"
_STYLES = (
    _Style(re.compile(rf"{_BLANKS}\["), re.compile(r"\]\s"), is_ios=True),
    _Style(re.compile(_BLANKS), re.compile(r"\s[-–]\s"), is_ios=False),
    _Style(re.compile(_BLANKS), re.compile(r":\s"), is_ios=True),  # iOS until 2017.
)
_MAX_STAMP_CHARS = 80
_LINES_TO_RECOGNISE = 10

_SAID = re.compile(r"(?P<speaker>[^:\n]{1,100}):(?:\s|$)(?P<text>.*)", re.DOTALL)
_QUOTE = re.compile('["“”„«»「」]')
_IN_ANGLES = re.compile(r"<(?=[^<>]*[^!-~])[^\W\d][^<>=/\\\"():;,]{1,60}>")  # <Media omitted>
_FILE_AND_REMARK = re.compile(r"(?P<stem>[^/]{1,255})\.(?P<suffix>\w{0,5}) \([^\d()]{2,40}\)")
_ATTACHED_SUFFIX = re.compile(r"pdf|docx?|xlsx?|pptx?|jpe?g|png|webp|opus|mp[34]|m4a|zip")
_FILE_NAME = re.compile(r"(?!.*www\.)[^/]{1,255}\.[A-Za-z]\w{1,4}")
_FLAGS = re.IGNORECASE | re.MULTILINE
_KNOWN_BY_WORDS = re.compile(WHATSAPP_PLACEHOLDER, _FLAGS)
# A note's key comes from the text without these parts, so the pattern must not change.
_NOT_IN_KEYS = re.compile(
    rf"\A{_LTR}.*|\A<[\w ]+ \w+>$|{WHATSAPP_PLACEHOLDER}|{_LTR}<[^>\n]*>", _FLAGS
)
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e\u2068\u2069]")


class _Entry(NamedTuple):
    place: str
    time: str
    lines: list[str]
    is_marked: bool  # iOS starts the line of an attachment with a mark.


def is_chat(document: Document) -> bool:
    return document.inner_path.suffix in ("", ".txt") and bool(_style_of(document))


def _style_of(document: Document) -> _Style | None:
    """Only one style counts in a file, because a message may quote lines in another."""
    lines = document.head(_LINES_TO_RECOGNISE)
    return next((style for line in lines for style in _STYLES if _split(line, style)), None)


def _split(line: str, style: _Style) -> tuple[str, str] | None:
    """The time stamp and the rest, if an entry starts on this line."""
    if opening := style.opening.match(line):
        start = opening.end()
        for closing in style.closing.finditer(line, start, start + _MAX_STAMP_CHARS):
            stamp = line[start : closing.start()]
            if _STAMP.fullmatch(" ".join(INVISIBLE.sub("", stamp).split())):
                return stamp, line[closing.end() :]
    return None


def read(documents: Sequence[Document]) -> Iterator[Found]:
    for document in documents:
        style = _style_of(document) or _STYLES[0]
        marks = _app_marks(document, style)
        for entry in _entries(document, style):
            yield entry if isinstance(entry, LeftOut) else _message(entry, marks, document.name)


def _app_marks(document: Document, style: _Style) -> str:
    """The marks that show the app's own words. On Android, people's messages have them too."""
    if not style.is_ios:
        return ""
    # The first entry is the app's notice about encryption.
    opens_rtl = any(f": {_RTL}" in line for line in document.head(1))
    if opens_rtl or any(_RTL in line.partition("]")[0] for line in _bracketed(document)):
        return _LTR + _RTL
    return _LTR


def _bracketed(document: Document) -> Iterator[str]:
    return (line for _, line in document.lines() if _STYLES[0].opening.match(line))


def _entries(document: Document, style: _Style) -> Iterator[_Entry | LeftOut]:
    """Each entry runs on until the next time stamp."""
    entry = None
    for number, line in document.lines():
        if start := _split(line, style):
            if entry:
                yield entry
            marked = line.startswith((_LTR, _RTL))
            entry = _Entry(document.place(number), start[0], [start[1].rstrip()], marked)
        elif entry:
            entry.lines.append(line.rstrip())
        elif line.strip():
            yield LeftOut.HEADING
    if entry:
        yield entry


def _message(entry: _Entry, marks: str, conversation: str) -> Found:
    said = _SAID.match("\n".join(entry.lines))
    # A notice has no speaker, but it may quote a group name that holds a colon.
    if not said or (len(_QUOTE.findall(said["speaker"])) % 2 and _QUOTE.search(said["text"])):
        return LeftOut.NOTICE
    speaker, written = _visible(said["speaker"]).lstrip("~ \u202f\xa0"), said["text"].strip()
    text, reason = _ios_words(written, marks, entry.is_marked) if marks else (written, None)
    text, has_media = _without_attachment(text)
    text = _visible(_KNOWN_BY_WORDS.sub("", _visible(text)))
    if has_media:
        reason = LeftOut.MEDIA
    elif _visible(written) and not text:
        reason = reason or LeftOut.NOTICE
    return Message(
        place=entry.place,
        time=entry.time,
        speaker=speaker,
        text=text,
        conversation=conversation,
        left_out=(reason,) if reason else (),
        first_read_as=Words(speaker, _visible(_NOT_IN_KEYS.sub("", written))),
    )


def _ios_words(text: str, marks: str, is_attachment: bool) -> tuple[str, LeftOut | None]:
    """What the person wrote, and the reason if an attachment or a notice was taken away."""
    mark = f"[{marks}]"
    # Angle brackets hold the name of an attached file, or say that the message was edited.
    text, tags = re.subn(rf"(?:{mark}<|<{mark})[^<>\n]*>", "", text)
    # A document is given by its name and number of pages, on a line of their own.
    written = text.split("\n")
    kept = [line for line in written if not re.search(rf" • [^•]{{0,12}}{mark}", line)]
    if kept != written:
        return "\n".join(kept), LeftOut.MEDIA
    *lines, last = written
    if is_attachment:
        caption, *omitted = (
            re.split(mark, last) if tags else re.split(f"{mark}(?=[^{marks}]*$)", last)
        )
        if tags or omitted:
            caption = "" if _FILE_NAME.fullmatch(caption.strip()) else caption
            return "\n".join([*lines, caption]), LeftOut.MEDIA
    if re.match(mark, text):
        return text.partition("\n")[2], LeftOut.NOTICE
    return text, LeftOut.MEDIA if tags and not text.strip() else None


def _without_attachment(text: str) -> tuple[str, bool]:
    """Android writes an attachment on the first line, and any caption below it."""
    first, _, caption = text.partition("\n")
    if _IN_ANGLES.fullmatch(_visible(first)):
        return caption, True
    if file := _FILE_AND_REMARK.fullmatch(_visible(first)):
        stem, suffix = file["stem"], file["suffix"].lower()
        if _visible(caption) in (stem, f"{stem}.{file['suffix']}"):  # A document repeats its name.
            return "", True
        named_by_app = first.startswith((_LTR, _RTL)) or re.search(r"-WA\d{4}$", stem)
        if (
            named_by_app
            or suffix == "vcf"
            or (" " not in stem and _ATTACHED_SUFFIX.fullmatch(suffix))
        ):
            return caption, True
    return text, False


def _visible(text: str) -> str:
    return _DIRECTION_MARKS.sub("", text).strip()
