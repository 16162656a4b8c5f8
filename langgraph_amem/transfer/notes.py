"""The notes that messages and another system's facts become, with keys that last."""

import dataclasses
import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import cast

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from ..agent import messages as turns
from ..agent.identity import user_namespace
from ..model import clock, limits
from ..model.note import Step
from ..model.record import AGENT, Namespace
from ..recall.block import without_blocks
from ..store.arguments import Utterance
from ..text.words import clip
from .content import Fact, LeftOut, Message, Words
from .files import InputError, blamed_on
from .staging import Spool
from .times import Dates, time_in_keys

_IMPORTED = {"imported": True}
_NAME_THE_USER = (
    "it does not say whose memory this is. Pass --user ID "
    "(in Python, namespace=user_namespace(ID))."
)

# Two machines' clocks can put a reply just before its question. That is not disorder.
_CLOCK_SKEW = 5 * clock.SECOND


@dataclass(frozen=True, kw_only=True)
class ImportedNote(Utterance):
    # What release 0.1 stored under this key, if that was wrong or incomplete.
    corrects: Words | None = field(default=None, compare=False)
    holds_until: datetime | None = None
    is_outdated: bool = False
    replaced_by: str | None = None  # The key of the last memory in its chain of replacements.


@dataclass(frozen=True)
class Intake:
    """The settings and running counts of one import."""

    namespace: Namespace  # Where every note goes. If it is empty, each goes to its own user.
    fallback: Namespace | None  # Where a note goes if it names no user either.
    dates: Dates
    zone: tzinfo  # The zone of times that name none.
    left_out: Counter[LeftOut]

    def aware(self, time: datetime) -> datetime:
        return time if time.tzinfo else time.replace(tzinfo=self.zone)


def _two_users(one: str, other: str) -> str:
    return (
        f"the users {one!r} and {other!r} would share one memory. Leave out --user "
        "(in Python, namespace=), and each gets their own."
    )


def _digest(parts: object) -> str:
    # Another system may save the same words with other code points for accents and spaces.
    text = unicodedata.normalize("NFKC", json.dumps(parts, ensure_ascii=False))
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


class Conversations:
    """Takes every message first, as any of them may settle the order of day and month."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._first_user_id: str | None = None
        self._messages: Spool[Message] = Spool()
        self._sorted: Spool[Message] = Spool()

    def add(self, message: Message) -> None:
        if message.time is not None:
            self._intake.dates.observe(message.time, message.place)
        with blamed_on(message.place):
            message = _checked(message)
            conversation = message.thread_id, "" if message.thread_id else message.conversation
            shelf = json.dumps([self._namespace_of(message, conversation), conversation])
        self._intake.left_out.update(message.left_out)
        if not (message.text or message.calls or message.left_out or message.role == "tool"):
            self._intake.left_out[LeftOut.EMPTY] += 1
        self._messages.add(message, shelf=shelf)

    def notes(self) -> Iterator[tuple[int, ImportedNote]]:
        """Each note with a rank. Ranks order notes by time, but keep each conversation's order."""
        for shelf in self._messages.shelves():
            namespace, thread_id, rank = tuple(json.loads(shelf)[0]), None, 0
            for request, answers in _turns(self._in_order(shelf), self._intake.left_out):
                note = self._note(namespace, request, answers, thread_id)
                thread_id = note.thread_id
                rank = max(rank, clock.to_micros(note.at)) if note.at else rank
                yield rank, note

    def close(self) -> None:
        with closing(self._sorted):
            self._messages.close()

    def _namespace_of(self, message: Message, conversation: object) -> Namespace:
        if self._intake.namespace:
            self._refuse_second_user(message)
            return self._intake.namespace
        if message.role == "user" and message.user_id:
            self._messages.put(("user of", conversation), message.user_id)
        # Replies seldom repeat whose conversation it is.
        user_id = message.user_id or self._messages.get(("user of", conversation))
        if user_id is not None:
            return user_namespace(user_id)
        if self._intake.fallback is None:
            raise ValueError(_NAME_THE_USER)
        return self._intake.fallback

    def _refuse_second_user(self, message: Message) -> None:
        if message.role != "user" or message.user_id is None or message.speaker:
            return
        self._first_user_id = self._first_user_id or message.user_id
        if message.user_id != self._first_user_id:
            raise ValueError(_two_users(self._first_user_id, message.user_id))

    def _in_order(self, shelf: str) -> Iterator[Message]:
        """The messages as written, or sorted if their times are out of order.

        A message with no time takes the time of the one before.
        """
        self._sorted.clear()
        time: datetime | None = None
        keyed: datetime | None = None
        latest, previous, rises, falls, disordered = 0, None, False, False, False
        for message in self._messages.read(shelf, ranked=False):
            if message.time is not None:
                time = self._intake.dates.read(message.time, message.place)
                keyed = time_in_keys(message.time, time)
            rank = clock.to_micros(self._intake.aware(time)) if time else 0
            self._sorted.add(dataclasses.replace(message, time=time, keyed_time=keyed), rank=rank)
            if previous is not None:
                rises, falls = rises or rank > previous, falls or rank < previous
            disordered = disordered or rank < latest - _CLOCK_SKEW
            latest, previous = max(latest, rank), rank
        if message.in_order:
            return self._sorted.read(ranked=False)
        newest_first = falls and not rises and (disordered or message.role == "user")
        return self._sorted.read(ranked=disordered, backwards=newest_first)

    def _note(
        self, namespace: Namespace, request: Message, answers: list[Message], thread_id: str | None
    ) -> ImportedNote:
        time = cast("datetime | None", request.time)
        replies = [each for each in answers if each.role == "assistant" and each.text]
        said = Words(request.speaker if request.role == "user" else AGENT, request.text)
        key, stored_as = self._key(namespace, request, replies, thread_id)
        forwarded = {"forwarded_by": request.forwarded_by} if request.forwarded_by else {}
        return ImportedNote(
            namespace=namespace,
            key=key,
            text=said.text,
            reply=_joined(each.text for each in replies),
            speaker=said.speaker,
            thread_id=request.thread_id or thread_id or key,
            at=time and self._intake.aware(time),
            steps=_steps_of(answers, self._intake.left_out),
            metadata={**_IMPORTED, **forwarded},
            corrects=None if stored_as == said else stored_as,
        )

    def _key(
        self, namespace: Namespace, request: Message, replies: list[Message], thread_id: str | None
    ) -> tuple[str, Words]:
        """The note's key, and the words that it comes from. True repeats are numbered.

        A key depends on neither the file's name nor the line, and is the same in every release.
        """
        # Release 0.1 missed some requests, and stored the reply alone. That note's key is reused.
        anchor = next((each for each in (request, *replies) if each.keyed_words.text), None)
        speaker, text = anchor.keyed_words if anchor else (request.speaker, request.text)
        anchor = anchor or request
        words = Words(speaker if anchor.role == "user" else AGENT, text)
        if request.key:
            return request.key, words
        reply = _joined(each.keyed_words.text for each in replies) if anchor is request else None
        # The time is taken as written, so that a corrected time zone does not double the notes.
        time = anchor.keyed_time
        context = clock.to_micros(time) if time else request.thread_id or [thread_id, reply]
        identity = _digest([request.thread_id, context, speaker, text])
        repeats = self._messages.count((namespace, identity))
        return f"import-{identity}-{repeats + 1}" if repeats else f"import-{identity}", words


def _joined(replies: Iterable[str]) -> str | None:
    return clip("\n\n".join(filter(None, replies)), limits.MAX_TEXT_CHARS) or None


def _checked(message: Message) -> Message:
    for name in ("speaker", "thread_id", "key", "forwarded_by"):
        limits.check_key(getattr(message, name), name)
    text = message.text if message.role != "tool" else clip(message.text, limits.MAX_TEXT_CHARS)
    keyed = message.first_read_as
    if keyed == (message.speaker, message.text):
        keyed = None
    keyed = keyed and Words(keyed.speaker, _tidy(keyed.text))
    return dataclasses.replace(message, text=_tidy(text), first_read_as=keyed)


def _tidy(text: str) -> str:
    text = unicodedata.normalize("NFC", without_blocks(limits.check_text(text, "the message")))
    return text.replace("\r\n", "\n").strip()


def _turns(
    messages: Iterable[Message], left_out: Counter[LeftOut]
) -> Iterator[tuple[Message, list[Message]]]:
    """Each user message with what answered it. A reply to nothing is a turn of its own."""
    request: Message | None = None
    answers: list[Message] = []
    for message in messages:
        if message.role == "user":
            if request:
                yield request, answers
            else:
                left_out[LeftOut.STRAY_TOOL] += _tool_parts(answers)
            request, answers = message if message.text else None, []
        elif request is None and message.role == "assistant" and message.text:
            yield message, answers
            answers = []
        else:
            answers.append(message)
    if request:
        yield request, answers
    else:
        left_out[LeftOut.STRAY_TOOL] += _tool_parts(answers)


def _tool_parts(messages: list[Message]) -> int:
    return sum(len(message.calls) + (message.role == "tool") for message in messages)


@dataclass
class _Use:
    call: ToolCall
    results: list[Message] = field(default_factory=list)


def _steps_of(messages: Iterable[Message], left_out: Counter[LeftOut]) -> list[Step]:
    """A result goes to the latest call with its id. Results without ids go to calls in order."""
    uses: list[_Use] = []
    by_id: dict[str | None, _Use] = {}
    waiting: list[_Use] = []
    for message in messages:
        if message.calls:
            waiting = list(map(_Use, message.calls))
            uses += waiting
            by_id.update((use.call["id"], use) for use in waiting if use.call["id"])
        elif message.role == "tool":
            in_order = (
                u for u in waiting if not (u.results or (message.answers_call and u.call["id"]))
            )
            if use := by_id.get(message.answers_call) or next(in_order, None):
                use.results.append(message)
            else:
                left_out[LeftOut.STRAY_TOOL] += 1
    exchange = [each for number, use in enumerate(uses) for each in _exchange(use, str(number))]
    steps = turns.steps_of(turns.gather_calls({}, exchange))
    left_out[LeftOut.MEMORY_TOOL] += len(uses) - len(steps)
    left_out[LeftOut.EXTRA_STEP] += max(0, len(steps) - limits.MAX_STEPS)
    return steps


def _exchange(use: _Use, call_id: str) -> list[BaseMessage]:
    text = "\n".join(result.text for result in use.results if result.text)
    status = "error" if any(result.failed for result in use.results) else "success"
    return [
        AIMessage("", tool_calls=[{**use.call, "id": call_id}]),
        ToolMessage(text, tool_call_id=call_id, status=status),
    ]


class Facts:
    """Takes every fact first, because where each one goes depends on which users there are."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._facts: Spool[Fact] = Spool()
        self._owners: dict[str, Namespace] = {}
        self._successors: dict[tuple[str | None, str | None], str | None] = {}

    def add(self, fact: Fact) -> None:
        for time in filter(None, (fact.time, fact.valid_until)):
            self._intake.dates.observe(time, fact.place)
        with blamed_on(fact.place):
            limits.check_text(fact.text, "the memory")
            limits.dump_json(fact.metadata, "metadata")
            for name in ("key", "speaker", "replaced_by"):
                limits.check_key(getattr(fact, name), name)
            if fact.user_id:
                self._owners[fact.user_id] = user_namespace(fact.user_id)
        self._facts.add(fact)
        if fact.replaced_by:
            self._successors[fact.user_id, fact.key] = fact.replaced_by

    def notes(self) -> Iterator[tuple[int, ImportedNote]]:
        """Each note, with its time as the rank."""
        takes_one_user = self._intake.namespace in self._owners.values()
        for fact in self._facts.read():
            place = self._destination(fact, takes_one_user=takes_one_user)
            if isinstance(place, LeftOut):
                self._intake.left_out[place] += 1
                continue
            at = self._time(fact.time, fact.place)
            note = ImportedNote(
                namespace=place,
                key=fact.key or f"import-{_digest([fact.speaker, fact.text])}",
                text=fact.text,
                # What the assistant said is never a fact about the user.
                kind="episode" if fact.speaker == AGENT else "fact",
                speaker=fact.speaker,
                at=at,
                holds_until=self._time(fact.valid_until, fact.place),
                is_outdated=fact.is_outdated,
                replaced_by=self._last_successor(fact),
                metadata={**fact.metadata, **_IMPORTED},
            )
            yield clock.to_micros(at) if at else 0, note

    def close(self) -> None:
        self._facts.close()

    def _last_successor(self, fact: Fact) -> str | None:
        """None if it has none, or if the replacements go round in a circle."""
        chain, key = {fact.key: None}, fact.replaced_by
        while (fact.user_id, key) in self._successors and key not in chain:
            chain[key] = None
            key = self._successors[fact.user_id, key]
        last = None if key in chain else key
        if fact.replaced_by:  # So that a long chain is walked only once.
            self._successors.update(((fact.user_id, each), last) for each in chain)
        return last

    def _destination(self, fact: Fact, *, takes_one_user: bool) -> Namespace | LeftOut:
        if fact.user_id is None:
            if self._owners:
                return LeftOut.NO_USER  # It belongs to an agent or a run.
            if not (namespace := self._intake.namespace or self._intake.fallback):
                raise InputError(fact.place, _NAME_THE_USER)
            return namespace
        own = self._owners[fact.user_id]
        if not self._intake.namespace or own == self._intake.namespace:
            return own
        if takes_one_user:
            return LeftOut.OTHER_USER
        if len(self._owners) > 1:
            one, other, *_ = self._owners
            raise InputError(fact.place, _two_users(one, other))
        return self._intake.namespace

    def _time(self, written: object, place: str) -> datetime | None:
        return self._intake.aware(self._intake.dates.read(written, place)) if written else None
