"""WhatsApp's "Export chat", from Android and iOS, in any language."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...text.english import WHATSAPP_PLACEHOLDER
from ..content import Found, LeftOut, Message, Words
from ..files import Document, InputError
from ..times import CLOCK, INVISIBLE, NUMERIC_DATE

_LTR, _RTL = "\u200e", "\u200f"  # iOS puts one of these before the app's words. People can too.
_NAMED_DATE = r"\d{1,2}\.?[ -][^\d\s:]{3,12}(?: [^\d\s:]{1,9}){0,2}[ -]\d{2,4}"
_DATE = rf"(?:{NUMERIC_DATE}|{_NAMED_DATE}|\w{{3,9}}\.? \d{{1,2}}, \d{{4}})"
_STAMP = re.compile(
    rf"(?:(?:AH|AP|BE|[^\x00-\x7f]{{1,4}}) ?)?{_DATE}(?: ERA\d)?\D{{1,24}}{CLOCK}[^\],;|]{{0,24}}"
    rf"|[^\x00-\x7f]{{0,12}} ?{CLOCK}[^\]]{{1,16}}?{_DATE}\D{{0,6}}"
)
_DAY_AND_MONTH = (
    r"(?:\d{1,2}[/.月-] ?\d{1,2}[.日]?|\d{1,2}\.?[ -][^\d\s:]{3,12}|[^\d\s:]{3,9} \d{1,2})"
)
_YEARLESS_STAMP = re.compile(
    rf"{_DAY_AND_MONTH}\D{{1,12}}{CLOCK}\D{{0,12}}|\D{{0,6}}{CLOCK}\D{{1,12}}{_DAY_AND_MONTH}"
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

_MAX_NAME_CHARS = 100
_END_OF_NAME = re.compile(r"(?<=.):(?=\s|$)")
_OPEN_SHORTCODE = re.compile(r"(?<!\w):\w+$")  # As in the name ":Kit:" or "Kit :heart: Ray".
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
# A chat opens with the notice that it is encrypted. These are that word's stems.
_ENCRYPTED = re.compile(
    "[ck]r[iy][pt]t|verschlüssel|versleutel|chiffr|cifra|szyfr|[şš]ifr|enkrip|mã hóa|шифр|κρυπτ"
    "|شفر|تشفير|מוצפ|एन्क्रिप्ट|เข้ารหัส|暗号|암호|加密|whatsapp",
    re.IGNORECASE,
)
# The whole wordings of notices that have nothing else to tell them from a person's words.
_NOTICE = re.compile(
    r"This message was deleted( by admin.*)?|You deleted this message( as admin)?"
    r"|(Missed |Silenced )?(group )?(voice|video) call|Waiting for this message\..*"
    r"|You (un)?blocked this (contact|person).*|You pinned a message"
    r"|(You turned (on|off) disappearing|Disappearing) messages.*|Location: https://maps\.\S+"
    r"|Diese Nachricht wurde gelöscht|Du hast diese Nachricht gelöscht"
    r"|(Verpasster )?(Sprach|Video)anruf"
    r"|Se eliminó este mensaje|Este mensaje fue eliminado|Eliminaste este mensaje"
    r"|Ce message a été supprimé|Vous avez supprimé ce message"
    r"|Questo messaggio è stato eliminato|Hai eliminato questo messaggio"
    r"|Mensagem apagada|Esta mensagem foi apagada|Você apagou esta mensagem"
    r"|Dit bericht is verwijderd|Je hebt dit bericht verwijderd"
    r"|Bu mesaj silindi|Bu mesajı sildiniz|Pesan ini telah dihapus|Anda menghapus pesan ini"
    r"|Сообщение удалено|Вы удалили это сообщение|تم حذف هذه الرسالة|لقد حذفت هذه الرسالة",
    re.IGNORECASE,
)
_CALL = re.compile(rf"[^,{_LTR}{_RTL}]{{1,40}}[,.،] [{_LTR}{_RTL}].{{1,40}}")  # Voice call, 5 min
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e\u2068\u2069]")


class _Entry(NamedTuple):
    place: str
    time: str
    lines: list[str]
    is_marked: bool  # iOS starts the line of an attachment with a mark.


class _Said(NamedTuple):
    speaker: str
    text: str
    is_doubtful: bool  # It could be a notice that holds a colon.


class _Chat(NamedTuple):
    """What a first reading of the whole file tells about its lines."""

    marks: str  # The marks before the app's words. There are none on Android.
    speakers: set[str]
    opening: _Entry | None  # The notice about encryption.
    group: str | None  # iOS gives a group's notices to a speaker with the group's name.


def is_chat(document: Document) -> bool:
    return document.inner_path.suffix in ("", ".txt") and bool(_style_of(document))


def lacks_years(document: Document) -> bool:
    return any(map(_is_yearless, document.head(_LINES_TO_RECOGNISE)))


def _is_yearless(line: str) -> bool:
    return any(_split(line, style, _YEARLESS_STAMP) for style in _STYLES)


def _style_of(document: Document) -> _Style | None:
    """Only one style counts in a file, because a message may quote lines in another."""
    lines = document.head(_LINES_TO_RECOGNISE)
    return next((style for line in lines for style in _STYLES if _split(line, style)), None)


def _split(line: str, style: _Style, form: re.Pattern[str] = _STAMP) -> tuple[str, str] | None:
    """The time stamp and the rest, if an entry starts on this line."""
    if opening := style.opening.match(line):
        start = opening.end()
        for closing in style.closing.finditer(line, start, start + _MAX_STAMP_CHARS):
            stamp = line[start : closing.start()]
            if form.fullmatch(" ".join(INVISIBLE.sub("", stamp).split())):
                return stamp, line[closing.end() :]
    return None


def read(documents: Sequence[Document]) -> Iterator[Found]:
    for document in documents:
        style = _style_of(document) or _STYLES[0]
        chat = _survey(document, style)
        for entry in _entries(document, style):
            yield entry if isinstance(entry, LeftOut) else _message(entry, chat, document.name)


def _survey(document: Document, style: _Style) -> _Chat:
    marks, speakers, unmarked = _app_marks(document, style), set[str](), set[str]()
    opening, opener = None, None
    entries = (each for each in _entries(document, style) if isinstance(each, _Entry))
    for number, entry in enumerate(entries):
        if (said := _said(entry)) and not said.is_doubtful:
            speakers.add(said.speaker)
            if not said.text.startswith(tuple(marks)):
                unmarked.add(said.speaker)
            elif number == 0 and _ENCRYPTED.search(said.text):
                opening, opener = entry, said.speaker
    # Between two people, the opening notice has the name of one of them.
    is_group = opener not in unmarked and len(speakers) > 2
    return _Chat(marks, speakers, opening, opener if is_group else None)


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
        elif _is_yearless(line):
            raise InputError(
                document.place(number),
                'the dates in this chat have no year, as in messages that were copied. Use "Export '
                'chat" in WhatsApp, or add the year to each date.',
            )
        elif line.strip():
            yield LeftOut.HEADING
    if entry:
        yield entry


def _said(entry: _Entry) -> _Said | None:
    """A name may hold colons. It ends at the first one before a space that closes no shortcode."""
    first = entry.lines[0]
    ends = [found.start() for found in _END_OF_NAME.finditer(first[: _MAX_NAME_CHARS + 2])]
    ends = [end for end in ends if end <= _MAX_NAME_CHARS]
    if not ends:
        return None
    sure = next((end for end in ends if not _OPEN_SHORTCODE.search(first[:end])), None)
    end = sure or ends[0]
    speaker = _visible(first[:end]).lstrip("~ \u202f\xa0")
    text = "\n".join([first[end + 1 :], *entry.lines[1:]]).strip()
    # A notice has no speaker, but it may quote a group name that holds a colon.
    in_quotes = len(_QUOTE.findall(speaker)) % 2 == 1 and bool(_QUOTE.search(text))
    return _Said(speaker, text, in_quotes or sure is None)


def _is_notice(said: _Said, entry: _Entry, chat: _Chat) -> bool:
    """A mark alone is not enough, as a pasted text or a change of keyboard leaves one too."""
    if said.is_doubtful and said.speaker not in chat.speakers:
        return f"{said.speaker}:" in chat.speakers or bool(_QUOTE.search(said.speaker))
    if not said.text.startswith(tuple(chat.marks)):
        return False
    words = _visible(said.text)
    # "Bo left" and "Al added Bo" stand under Bo's name, and nobody speaks of themselves like that.
    names_itself = re.search(rf"(?<!\w){re.escape(said.speaker)}(?!\w)", words)
    is_known = _NOTICE.fullmatch(words.rstrip(".")) or _CALL.fullmatch(said.text[1:])
    is_line = "\n" not in words and not entry.is_marked
    is_the_groups = entry == chat.opening or said.speaker == chat.group
    return is_the_groups or (is_line and bool(is_known or names_itself))


def _message(entry: _Entry, chat: _Chat, conversation: str) -> Found:
    said = _said(entry)
    if not said or _is_notice(said, entry, chat):
        return LeftOut.NOTICE
    speaker, written, marks = said.speaker, said.text, chat.marks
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
    """What the person wrote, and the reason if an attachment was taken away."""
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
