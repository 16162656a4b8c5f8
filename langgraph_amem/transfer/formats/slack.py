"""A Slack workspace export: a folder for each channel, with a JSON file for each day."""

import dataclasses
import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from ..content import (
    UNKNOWN_AUTHOR,
    Fields,
    Found,
    LeftOut,
    Message,
    Words,
    first,
    label,
    listed,
    plain_names,
)
from ..files import Document, blamed_on

_DAY_FILE = re.compile(r"\d{4}-\d\d-\d\d\.json")
_SPOKEN = {None, "bot_message", "me_message", "thread_broadcast", "reply_broadcast"}
_ABOUT_FILES = {"file_share", "file_comment", "file_mention"}
_REFERENCE = re.compile(r"<([@#!]?)([^<>|]+)(?:\|([^<>]*))?>")
_INLINE = {"rich_text_section", "rich_text_quote", "rich_text_preformatted"}
_MENTIONS = {"user": "<@{}>", "channel": "<#{}>", "usergroup": "<@{}>", "emoji": ":{}:"}


class _Profile(msgspec.Struct):
    real_name: str | None = None
    name: str | None = None


class _User(msgspec.Struct):
    id: str
    name: str | None = None
    real_name: str | None = None
    profile: _Profile | None = None


class _Comment(msgspec.Struct):
    user: str | None = None
    comment: str | None = None


class _Post(msgspec.Struct):
    ts: str | float
    text: str | None = None
    subtype: str | None = None
    user: str | None = None
    username: str | None = None
    user_profile: _Profile | None = None
    bot_id: str | None = None
    bot_profile: _Profile | None = None
    thread_ts: str | float | None = None
    comment: _Comment | None = None
    blocks: Any = None
    attachments: Any = None
    files: Any = None
    file: Any = None


def is_post(value: object) -> bool:
    fields = plain_names(value)
    kind = str(fields.get("type")).strip().lower()
    return kind == "message" and "ts" in fields and "role" not in fields


def is_day(document: Document) -> bool:
    return bool(_DAY_FILE.fullmatch(document.inner_path.name))


def is_user_list(document: Document) -> bool:
    return document.inner_path.name == "users.json"


def read(documents: Sequence[Document]) -> Iterator[Found]:
    names = _user_names(filter(is_user_list, documents))
    for document in (each for each in documents if not is_user_list(each)):
        channel = document.inner_path.parent.name or "slack"
        for place, value in document.json_items():
            with blamed_on(place):
                post = msgspec.convert(value, _Post)
                is_said = post.subtype in _SPOKEN or post.subtype in _ABOUT_FILES
                yield from _messages(post, place, channel, names) if is_said else [LeftOut.NOTICE]


def _user_names(documents: Iterable[Document]) -> dict[str, str]:
    names = {}
    for document in documents:
        for place, value in document.json_items():
            with blamed_on(place):
                user = msgspec.convert(value, _User)
            full_name = user.real_name or (user.profile and user.profile.real_name)
            names[user.id] = full_name or user.name or user.id
    return names


def _messages(post: _Post, place: str, channel: str, names: Mapping[str, str]) -> Iterator[Found]:
    """The post, and then each message of someone else's that it shares."""
    comment = post.comment or _Comment()
    user = post.user or comment.user
    own_name = (post.user_profile and post.user_profile.real_name) or post.username
    person = names.get(user or "") or own_name or user
    attachments = list(map(plain_names, listed(post.attachments)))
    shared = [each for each in attachments if first(each, "isshare", "ismsgunfurl")]
    text, left_out = _words(post, comment, [each for each in attachments if each not in shared])
    message = Message(
        place=place,
        text=_readable(text, names),
        speaker=person or (post.bot_profile and post.bot_profile.name) or post.bot_id,
        time=post.ts,
        thread_id=f"{channel}/{post.thread_ts}" if post.thread_ts else channel,
        # A post moves to a thread of its own at its first reply, and must keep its key.
        key=f"slack-{post.ts}-{post.user or post.username}",
        left_out=tuple(left_out),
        first_read_as=Words(person, _readable(post.text or "", names)),
    )
    yield from [message] if message.text or not shared else left_out
    for number, each in enumerate(shared, 1):
        author = names.get(label(each, "authorid") or "") or label(each, "authorname")
        yield dataclasses.replace(
            message,
            text=_readable(_attachment_text(each), names),
            speaker=author or UNKNOWN_AUTHOR,
            forwarded_by=message.speaker,
            key=f"{message.key}-shared-{number}",
            left_out=(),
            first_read_as=None,
        )


def _words(post: _Post, comment: _Comment, attachments: list[Fields]) -> tuple[str, list[LeftOut]]:
    text = comment.comment or post.text or ""
    # Rich text is the post's own text again. Other blocks hold what an app wrote.
    blocks = [
        b for b in listed(post.blocks) if not text or plain_names(b).get("type") != "rich_text"
    ]
    parts, left_out = [text, *map(_block_text, blocks)], []
    for attachment in attachments:
        if text and first(attachment, "fromurl", "originalurl"):
            left_out.append(LeftOut.PREVIEW)
        elif words := _attachment_text(attachment):
            parts.append(words)
        else:
            left_out.append(LeftOut.MEDIA)
    for file in map(plain_names, listed(post.files) or filter(None, [post.file])):
        preview = label(file, "plaintext", "preview")
        if preview and not text:  # A snippet, a post or an email.
            parts += [label(file, "title", "name") or "", preview]
        elif not post.comment:
            left_out.append(LeftOut.MEDIA)
    return _joined(parts), left_out


def _attachment_text(attachment: Fields) -> str:
    parts = [label(attachment, name) or "" for name in ("pretext", "title", "text")]
    for field in map(plain_names, listed(attachment.get("fields"))):
        parts.append(": ".join(filter(None, (label(field, "title"), label(field, "value")))))
    parts += map(_block_text, listed(attachment.get("blocks")))
    return _joined(parts) or label(attachment, "fallback") or ""


def _block_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "\n".join(filter(None, map(_block_text, value)))
    block = plain_names(value)
    kind = str(block.get("type"))
    if kind in _INLINE:
        return "".join(map(_block_text, listed(block.get("elements"))))
    if kind in _MENTIONS:
        return _MENTIONS[kind].format(label(block, f"{kind}id", "name"))
    if kind == "link":
        return f"<{block.get('url')}|{block.get('text') or ''}>"
    if kind == "actions":  # Buttons say nothing.
        return ""
    return _block_text([block[n] for n in ("text", "fields", "elements", "rows") if block.get(n)])


def _joined(parts: Iterable[str]) -> str:
    """Apps repeat their text in a block or an attachment, so equal parts are kept once."""
    return "\n".join(dict.fromkeys(filter(None, map(str.strip, parts))))


def _readable(text: str, names: Mapping[str, str]) -> str:
    def spelled_out(reference: re.Match[str]) -> str:
        sign, target, shown = reference.groups()
        if not sign:
            return f"{shown} ({target})" if shown and shown not in target else target
        return ("#" if sign == "#" else "@") + (names.get(target) or shown or target).lstrip("@")

    return html.unescape(_REFERENCE.sub(spelled_out, text))
