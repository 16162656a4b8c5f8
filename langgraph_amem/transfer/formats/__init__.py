"""Which format some files are in, and which of them hold the history."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from ..backup import is_export
from ..content import Found, LeftOut, Setting, plain_names
from ..files import Document, InputError, NotTextError
from . import assistants, mem0, slack, telegram, whatsapp
from .messages import NotAMessageError, messages_in

Format = Literal["export", "messages", "chatgpt", "claude", "mem0", "slack", "telegram", "whatsapp"]
_KNOWN_FORMATS = (
    "The formats that can be imported are: role and content messages or OpenAI Responses items "
    "in JSON or JSON Lines; exports from ChatGPT, Claude, Slack, Telegram and WhatsApp; a mem0 "
    "get_all dump; and a langgraph-amem export."
)
_TEXT_SUFFIXES = {"", ".json", ".jsonl", ".ndjson", ".txt", ".html", ".gz"}
_CONVERSATIONS_FILE = re.compile(r"conversations([-_ ]?\d+)?\.json")
_MANIFEST = re.compile(r"manifest-.*\.json")
_STARTS_LIKE_JSON = re.compile(r'\{|\[\s*([\[{"\]]|$)')


def text_files(documents: Sequence[Document]) -> list[Document]:
    return [each for each in documents if each.inner_path.suffix in _TEXT_SUFFIXES]


def unpacked(documents: Sequence[Document]) -> list[Document]:
    """The files, with each zip that holds history replaced by its contents.

    Claude writes conversations-000.zip, and OpenAI's privacy portal Conversations__*-0001.zip.
    Any other zip is an attachment or account data, unless there is nothing else to read.
    """
    zips = [each for each in documents if each.inner_path.suffix == ".zip"]
    named = {each.name for each in zips if each.inner_path.name.startswith("conversations")}
    opened = named or {each.name for each in ([] if text_files(documents) else zips)}
    return [
        each
        for document in documents
        for each in (unpacked(document.unzipped()) if document.name in opened else [document])
    ]


def format_of(documents: Sequence[Document], name: str) -> Format:
    """A folder or zip is judged by the files that an app names, as the rest are attachments."""
    texts = text_files(documents)
    named = [d for d in texts if slack.is_day(d) or telegram.is_part(d) or _is_conversations(d)]
    if not named and (parts := _listed_parts(texts)):
        raise InputError(
            name,
            f"this is only the list of a Claude export's files. Download {', '.join(parts):.200} "
            "from the links in the manifest, and import the folder that holds it.",
        )
    try:
        if any(map(whatsapp.is_chat, named or texts)):
            return "whatsapp"
        for document in named or texts:
            if telegram.is_html(document):
                return "telegram"
            if _is_json(document):
                for _, value in document.json_items():
                    return _format_of_json(value)
            elif whatsapp.lacks_years(document):
                return "whatsapp"  # Its reader says what is wrong.
            elif document.head(1):
                raise _unknown_format(document.name)
    except NotTextError as error:
        raise ValueError(f"{error} {_KNOWN_FORMATS}") from error
    if documents and not texts:
        raise _unknown_format(name)
    return "claude" if _listed_parts(texts) else "messages"  # An account may have no chats.


def _listed_parts(texts: Sequence[Document]) -> list[str]:
    """The zips of conversations that the manifest of a Claude export names."""
    for document in texts:
        name = document.inner_path.name or Path(document.name).name.lower()
        if _MANIFEST.fullmatch(name):
            for _, value in document.json_values():
                return assistants.conversation_parts(plain_names(value))
    return []


def _unknown_format(name: str) -> InputError:
    return InputError(name, f"this is in no known format. {_KNOWN_FORMATS}")


def _is_conversations(document: Document) -> bool:
    return bool(_CONVERSATIONS_FILE.fullmatch(document.inner_path.name))


def _is_json(document: Document) -> bool:
    """Later lines count too, so that a bad first line gets the error that points at it."""
    return any(map(_STARTS_LIKE_JSON.match, document.head(3)))


def _format_of_json(value: object) -> Format:
    if is_export(value):
        return "export"
    if telegram.is_export(value):
        return "telegram"
    if slack.is_post(value):
        return "slack"
    if assistants.is_chatgpt(plain_names(value)):
        return "chatgpt"
    if assistants.is_claude(plain_names(value)):
        return "claude"
    return "mem0" if mem0.is_dump(value) else "messages"


def read(documents: Sequence[Document], kind: Format) -> Iterator[Found]:
    """Everything in the files that hold the history. The other files are counted as left out."""
    texts = text_files(documents)

    def chosen(holds_history: Callable[[Document], bool]) -> list[Document]:
        return list(filter(holds_history, texts))

    if kind == "slack":
        used = [*days, *chosen(slack.is_user_list)] if (days := chosen(slack.is_day)) else texts
        yield from slack.read(used)
    elif kind == "telegram":
        yield from telegram.read(used := chosen(telegram.is_part) or texts)
    elif kind == "whatsapp":
        yield from whatsapp.read(used := chosen(whatsapp.is_chat) or texts)
    elif kind == "mem0":
        yield from mem0.read_files(used := texts)
    else:
        used = texts
        if kind != "messages" and len(texts) > 1 and chosen(_is_conversations):
            # A part may be there twice, as its zip and as what was unpacked from it.
            used = list({each.checksum(): each for each in chosen(_holds_conversations)}.values())
            yield from [LeftOut.MISSING_PART] * (len(_listed_parts(texts)) - len(used))
        yield from _messages(used)
    yield from [LeftOut.OTHER_FILE] * (len(documents) - len(used))


def _holds_conversations(document: Document) -> bool:
    """Besides conversations, an app's export has account details, feedback and uploads."""
    if _is_conversations(document):
        return True
    try:
        values = document.json_items() if _is_json(document) else iter(())
        return any(_format_of_json(value) in ("chatgpt", "claude") for _, value in values)
    except InputError:
        return False  # It is an upload, which need not be text or valid JSON.


def _messages(documents: Sequence[Document]) -> Iterator[Found]:
    for document in documents:
        if not _is_json(document) and document.head(1):
            raise _unknown_format(document.name)
        any_found = False
        try:
            for place, value in document.json_values():
                for found in messages_in(value, place, Setting(document.name)):
                    any_found = True
                    yield found
        except NotAMessageError as error:
            if any_found:
                raise
            raise ValueError(
                f"{error} Or the file is in no known format. {_KNOWN_FORMATS}"
            ) from error
