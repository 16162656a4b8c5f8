"""The exports of ChatGPT and Claude, in which an edit or a new reply starts a branch."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...model import limits
from ...text.english import CLAUDE_PLACEHOLDER
from ...text.words import clip
from .. import content
from ..content import Fields, Found, LeftOut, Message, first, label, listed, plain_names
from ..files import InputError, blamed_on

# The app draws citations and cards from markup in private-use characters. A card has a name.
_NAMED_CARD = re.compile('\ue200\\w*entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
_MARKUP = re.compile(" ?\ue200[^\ue200\ue201]*\ue201| ?【[\\d:]+†[^【】]*】|[\ue203-\ue206]")

_PLACEHOLDER = re.compile(CLAUDE_PLACEHOLDER)
_PASTED = re.compile(r"(paste(-\d+)?\.txt)?")  # The file name that a long pasted text gets.


def is_chatgpt(fields: Fields) -> bool:
    return isinstance(fields.get("mapping"), Mapping) and "role" not in fields


def read_chatgpt(conversation: Fields, place: str) -> Iterator[Found]:
    nodes = {str(id_): plain_names(node) for id_, node in conversation["mapping"].items()}
    with blamed_on(place):
        branch = _chatgpt_branch(nodes, label(conversation, "currentnode"))
    discarded = nodes.keys() - branch
    yield from (LeftOut.BRANCH for id_ in discarded if nodes[id_].get("message"))
    thread_id = label(conversation, "conversationid", "id")
    time, last_tool = conversation.get("createtime") or None, None
    for id_ in branch:
        if not (message := plain_names(nodes[id_].get("message"))):
            continue
        time = message.get("createtime") or time
        blank = Message(
            place=f"{place}, message {id_}",
            text="",
            time=time,
            thread_id=thread_id,
            conversation=place,
            in_order=True,
            key=thread_id and f"chatgpt-{thread_id}-{id_}",
        )
        for found in _message(message, blank, last_tool):
            if isinstance(found, Message) and found.role != "tool":
                last_tool = found.calls[0]["name"] if found.calls else None
            yield found


def _chatgpt_branch(nodes: Mapping[str, Fields], leaf: str | None) -> list[str]:
    """The branch that the app shows. If the export does not say which, take the newest."""
    parents = {str(child): id_ for id_ in nodes for child in listed(nodes[id_].get("children"))}
    tree = {id_: label(node, "parent") or parents.get(id_) for id_, node in nodes.items()}

    def written(id_: str) -> float:
        time = plain_names(nodes[id_].get("message")).get("createtime")
        return time if isinstance(time, int | float) else 0

    if leaf not in nodes:
        inner = set(tree.values())
        leaves = [id_ for id_ in reversed(tree) if id_ not in inner]
        leaf = max(leaves or tree, key=written, default=None)
    return _branch_to(leaf, tree)


def _message(message: Fields, blank: Message, last_tool: str | None) -> Iterator[Found]:
    author, body = plain_names(message.get("author")), message.get("content")
    role = (label(author, "role") or label(message, "role") or "").lower()
    fields, metadata = plain_names(body), plain_names(message.get("metadata"))
    kind, recipient = label(fields, "contenttype") or "", label(message, "recipient") or "all"
    blocks = content.blocks_of(body)
    text = _MARKUP.sub("", _NAMED_CARD.sub(r"\1", content.text_of(blocks)))
    if role in ("system", "developer") or kind.endswith("editable_context"):
        yield LeftOut.SYSTEM
    elif role == "tool":
        output = text or label(fields, "result", "summary") or ""
        yield from _result(blank, label(author, "name") or "tool", output, kind, last_tool)
        yield from (each for each in content.left_out_of(blocks) if each is LeftOut.MEDIA)
    elif role == "assistant" and recipient.lower() != "all":
        call = content.tool_call(recipient, text, recipient)
        yield dataclasses.replace(blank, role="assistant", calls=(call,))
    elif first(metadata, "isvisuallyhiddenfromconversation", "isusersystemmessage"):
        yield LeftOut.HIDDEN
    elif message.get("channel") == "analysis" or content.is_reasoning({"type": kind}):
        yield LeftOut.REASONING
    elif role in ("user", "assistant"):
        parts = list(content.left_out_of(blocks))
        # An uploaded image is both a part and an attachment.
        files = len(listed(metadata.get("attachments"))) - parts.count(LeftOut.MEDIA)
        left_out = (*parts, *[LeftOut.MEDIA] * files)
        said = dataclasses.replace(blank, text=text, left_out=left_out)
        yield said if role == "user" else dataclasses.replace(said, role="assistant")
    elif role:
        yield LeftOut.UNKNOWN
    else:
        raise InputError(blank.place, "the message has no author. Export again.")


def _result(
    blank: Message, tool: str, output: str, kind: str, last_tool: str | None
) -> Iterator[Message]:
    """A result follows its call, which the export leaves out for some tools."""
    if last_tool is None:
        call = content.tool_call(tool, None, tool)
        yield dataclasses.replace(blank, role="assistant", calls=(call,))
    yield dataclasses.replace(
        blank,
        role="tool",
        text=output,
        answers_call=last_tool or tool,
        failed=kind == "system_error",
    )


def is_claude(fields: Fields) -> bool:
    return isinstance(fields.get("chatmessages"), list)


def conversation_parts(manifest: Fields) -> list[str]:
    """The names of the zips of conversations in the manifest of a Claude export."""
    files = map(plain_names, listed(manifest.get("datafiles")))
    chats = (each for each in files if label(each, "category") == "conversations")
    return [label(each, "filename") or "conversations-000.zip" for each in chats]


def with_owners(values: Sequence[Any]) -> Sequence[Any]:
    """Give each conversation of a team's export its account as the user id."""
    owners = [label(plain_names(each.get("account")), "uuid") for each in _conversations(values)]
    if len(set(filter(None, owners))) < 2 or len(owners) != len(values):
        return values
    return [{"user_id": owner, **each} for owner, each in zip(owners, values, strict=True)]


def _conversations(values: Sequence[Any]) -> Iterator[Fields]:
    return (each for each in values if isinstance(each, dict) and "chat_messages" in each)


def claude_messages(conversation: Fields) -> list[Any]:
    """The messages of the current branch, followed by the reasons for what was left out."""
    everything = conversation["chatmessages"]
    current = _claude_branch(everything, label(conversation, "currentleafmessageuuid"))
    left_out = [LeftOut.BRANCH] * (len(everything) - len(current))
    return [*(_rewritten(message, left_out) for message in current), *left_out]


def _claude_branch(messages: list[Any], leaf: str | None) -> list[Any]:
    fields = list(map(plain_names, messages))
    ids = [label(each, "uuid") or "" for each in fields]
    parents = dict(zip(ids, (label(each, "parentmessageuuid") for each in fields), strict=True))
    known = set(filter(None, parents.values()))
    # Older exports name no parents. With two unknown parents, a part of the tree is missing.
    is_tree = known & parents.keys() and len(known - parents.keys()) < 2
    if not is_tree or len(parents) < len(messages) or None in list(parents.values())[1:]:
        return messages
    by_id = dict(zip(ids, messages, strict=True))
    latest = next((each for each in reversed(ids) if each not in known), ids[-1])
    return [by_id[each] for each in _branch_to(leaf if leaf in parents else latest, parents)]


def _rewritten(message: Any, left_out: list[LeftOut]) -> Any:
    fields = plain_names(message)
    if not fields.keys() & {"content", "text"}:
        return message
    plain = fields.pop("text", None)
    body = fields.get("content")
    blocks = content.blocks_of(plain if body in (None, "") else body)
    # The plain text repeats the blocks, with the reasoning mixed in, so it is a last resort.
    if plain and not content.text_of(blocks) and not any(map(content.is_reasoning, blocks)):
        blocks.append({"type": "recovered", "text": _PLACEHOLDER.sub("", str(plain))})
    has_words, names = bool(content.text_of(blocks)), set()
    for attachment in map(plain_names, listed(fields.get("attachments"))):
        name, text = label(attachment, "filename") or "", label(attachment, "extractedcontent")
        names.add(name)
        pasted = _PASTED.fullmatch(name)
        if text and (pasted or not has_words):
            room = limits.MAX_TEXT_CHARS // (2 * len(fields["attachments"]))
            heading = "" if pasted else f"{name}:\n"
            blocks.append({"type": "recovered", "text": heading + clip(text, room)})
        else:
            left_out.append(LeftOut.MEDIA)
    files = map(plain_names, listed(fields.get("files")))
    left_out += [LeftOut.MEDIA for file in files if (label(file, "filename") or "") not in names]
    return {**fields, "content": blocks}


def _branch_to(leaf: str | None, parents: Mapping[str, str | None]) -> list[str]:
    """The ids from the root down to `leaf`."""
    branch: dict[str, None] = {}
    while leaf is not None and leaf in parents:
        if leaf in branch:
            raise ValueError(f"the message {leaf!r:.60} is its own ancestor. Export again.")
        branch[leaf] = None
        leaf = parents[leaf]
    return list(reversed(branch))
