"""Telegram Desktop's export, of one chat or of an account, as JSON or HTML."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import msgspec

from ..content import UNKNOWN_AUTHOR, Found, LeftOut, Message, Words
from ..files import Document, InputError, blamed_on

_FILE = re.compile(r"result\.json|messages\d*\.html")
_MESSAGE_TAG = re.compile(r"""class=["']message (default|service)""")
_NO_NAME = "Deleted Account"


class _Piece(msgspec.Struct):
    text: str
    href: str | None = None

    def __str__(self) -> str:
        return f"{self.text} ({self.href})" if self.href else self.text


class _Post(msgspec.Struct):
    type: str = "message"
    date: str | float | None = None  # This is in the exporter's time zone, which is not named.
    date_unixtime: str | float | None = None
    edited: str | float | None = None
    edited_unixtime: str | float | None = None
    sender: str | None = msgspec.field(name="from", default=None)
    forwarded_from: str | msgspec.UnsetType | None = msgspec.UNSET  # None if the account is gone.
    text: str | list[str | _Piece] | None = None
    text_entities: list[_Piece] | None = None
    photo: object = None
    file: object = None
    poll: object = None
    contact_information: object = None
    location_information: object = None

    @property
    def has_media(self) -> bool:
        shared = self.poll, self.contact_information, self.location_information
        return any((self.photo, self.file, *shared))


class _Chat(msgspec.Struct):
    messages: list[_Post]
    id: int | float | str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.id, float):  # Some tools save 12 as 12.0.
            self.id = int(self.id)


class _Chats(msgspec.Struct):
    chats: list[_Chat] = msgspec.field(name="list", default_factory=list)


class _Account(msgspec.Struct):
    chats: _Chats
    left_chats: _Chats = msgspec.field(default_factory=_Chats)


def is_export(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    posts = value.get("messages")
    if isinstance(posts, list):
        return any(isinstance(post, dict) and _is_post(post) for post in posts)
    return isinstance(value.get("chats"), dict) and "list" in value["chats"]


def _is_post(post: dict[str, object]) -> bool:
    only_unix_time = "date_unixtime" in post and "date" not in post
    return only_unix_time or "from_id" in post or "actor_id" in post


def is_part(document: Document) -> bool:
    return bool(_FILE.fullmatch(document.inner_path.name))


def is_html(document: Document) -> bool:
    if not any(line.lower().startswith(("<!doctype html", "<html")) for line in document.head(1)):
        return False
    return any(_MESSAGE_TAG.search(line) for _, line in document.lines())


def read(documents: Sequence[Document]) -> Iterator[Found]:
    for document in documents:
        is_page = any(line.startswith("<") for line in document.head(1))
        yield from _from_html(document) if is_page else _from_json(document)


def _from_json(document: Document) -> Iterator[Found]:
    for place, value in document.json_values():
        with blamed_on(place):
            chats = _chats(value)
        for chat in chats:
            yield from _posts(chat, document.name)


def _chats(value: object) -> list[_Chat]:
    if isinstance(value, dict) and "chats" in value:
        account = msgspec.convert(value, _Account)
        return [*account.chats.chats, *account.left_chats.chats]
    return [msgspec.convert(value, _Chat)]


def _posts(chat: _Chat, name: str) -> Iterator[Found]:
    for number, post in enumerate(chat.messages, 1):
        if post.type.strip().lower() == "service":
            yield LeftOut.NOTICE
            continue
        message = Message(
            place=f"{name}, chat {chat.id}, message {number}",
            text="".join(map(str, post.text or post.text_entities or "")),
            speaker=post.sender or _NO_NAME,
            time=post.date_unixtime or post.date or post.edited_unixtime or post.edited,
            thread_id=None if chat.id is None else f"telegram-{chat.id}",
            conversation=name,
            left_out=(LeftOut.MEDIA,) if post.has_media else (),
        )
        author = post.forwarded_from
        yield message if author is msgspec.UNSET else _forwarded(message, author)


def _forwarded(message: Message, author: str | None) -> Message:
    """The words belong to their author, and not to the person who passed them on."""
    return dataclasses.replace(
        message,
        speaker=author or UNKNOWN_AUTHOR,
        forwarded_by=message.speaker,
        first_read_as=Words(message.speaker, message.text),
    )


def _from_html(document: Document) -> Iterator[Found]:
    try:
        from bs4 import BeautifulSoup
    except ImportError as error:
        cause = "HTML needs `pip install 'langgraph-amem[community]'`. Or export the chat as JSON."
        raise InputError(document.name, cause) from error

    page = BeautifulSoup(document.text(), "html.parser")
    for line_break in page.select("br"):
        line_break.replace_with("\n")
    # The headings between days are service messages too, with negative ids.
    yield from (LeftOut.NOTICE for _ in page.select('.message.service:not([id^="message-"])'))
    speaker, author = _NO_NAME, None
    for body in page.select(".message.default > .body"):
        # Only the first message of a run names its sender, or the author of what is forwarded.
        if name := body.select_one(":scope > .from_name"):
            speaker, author = next(name.stripped_strings, _NO_NAME), None
        if name := body.select_one(".forwarded.body > .from_name"):
            author = "".join(name.find_all(string=True, recursive=False)).strip()
        text, date = body.select_one(".text"), body.select_one(".date[title]")
        message = Message(
            place=document.place(body.sourceline or 1),
            text=text.get_text() if text else "",
            speaker=speaker,
            time=date and re.sub(r"^(\d\d)\.(\d\d)\.(\d{4})", r"\3-\2-\1", str(date["title"])),
            conversation=str(document.inner_path.parent),
            left_out=(LeftOut.MEDIA,) if body.select_one(".media_wrap") else (),
        )
        yield _forwarded(message, author) if body.select_one(".forwarded.body") else message
