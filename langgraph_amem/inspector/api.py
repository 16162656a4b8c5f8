"""The JSON that the page asks for. It is private to the page, and changes with it."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import date
from http import HTTPStatus
from itertools import chain, islice
from typing import NamedTuple
from urllib.parse import parse_qs

from ..agent.identity import unescaped, user_namespace
from ..evolution.lessons import learnings_of
from ..model import clock, limits
from ..model.errors import EmbedderDownError
from ..model.record import Job, Namespace, Record, Stage
from ..recall.result import Hit
from ..recall.tuning import MAX_QUERY_CHARS
from ..storage import marks
from ..storage.backend import Order, Where, joined
from ..storage.marks import PENDING, in_stage
from ..storage.reader import NOTE_KINDS, Reader
from ..store.amem_store import AMemStore, internals_of
from ..worker.moves import target_of
from . import timeline, views
from .timeline import Cursor, Search, Timeline, folded
from .views import Json

_MAX_FIELDS = 100
_MAX_DIGITS = 18

_LISTED = 50  # This many users or jobs are listed, and the page says how many more there are.
_MAX_BUDGET = 100_000
_MAX_JOBS = 10_000_000
_SCANNED_NOTES = 20_000  # Reading more would hold up the application that serves the page.
# The page draws fewer than these where it has less room.
_GRAPH_NOTES = 20
_RECALL_GRAPH_NOTES = 12


class Refusal(Exception):
    """A request that gets an error status, and a sentence for the reader."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


class Params:
    def __init__(self, query: str) -> None:
        try:
            self._values = parse_qs(
                query, keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS
            )
        except ValueError as error:
            raise Refusal(f"Send at most {_MAX_FIELDS} parameters, in UTF-8.") from error

    def texts(self, name: str) -> list[str]:
        if name not in self._values:
            raise Refusal(f"The parameter {name} is missing.")
        return self._values[name]

    def text(self, name: str, default: str | None = None) -> str:
        if default is not None and name not in self._values:
            return default
        first, *others = self.texts(name)
        if others:
            raise Refusal(f"Give the parameter {name} only once.")
        return first

    def choice(self, name: str, choices: tuple[str, ...]) -> str:
        """One of `choices`, or "" when it is not given."""
        text = self.text(name, "")
        if text and text not in choices:
            raise Refusal(f"{name} must be one of {', '.join(choices)}; not {text!r:.80}.")
        return text

    def count(self, name: str, most: int, default: int | None = None) -> int:
        text = self.text(name, None if default is None else str(default))
        if not (text.isdecimal() and len(text) <= _MAX_DIGITS and int(text) <= most):
            raise Refusal(f"{name} must be a whole number from 0 to {most:,}, not {text!r:.80}.")
        return int(text)

    def day(self, name: str) -> date | None:
        text = self.text(name, "")
        try:
            return date.fromisoformat(text) if text else None
        except ValueError as error:
            raise Refusal(f"{name} must be a day such as 2025-05-31, not {text!r:.80}.") from error

    def cursor(self, name: str) -> Cursor:
        if cursor := Cursor.parse(text := self.text(name)):
            return cursor
        raise Refusal(f"{name} must be the cursor of a listed note, not {text!r:.80}.")

    def namespace(self) -> Namespace:
        """`ns` is the labels joined by periods, which no label holds."""
        try:
            return limits.check_namespace(self.text("ns").split("."))
        except ValueError as error:
            raise Refusal(str(error)) from error


def _users(store: AMemStore, params: Params) -> Json:
    records, typed = _records(store), params.text("q", "").strip()
    found = _matching(records.namespaces(Where(kinds=NOTE_KINDS)), typed)
    listed = [
        {**_owner_of(namespace)._asdict(), "notes": timeline.count(records, namespace)}
        for namespace in found[:_LISTED]
    ]
    meant = _meant(found, typed)
    return {"users": listed, "total": len(found), "meant": meant and meant.ns}


def _user(store: AMemStore, params: Params) -> Json:
    records, namespace = _records(store), params.namespace()
    counts = {kind: timeline.count(records, namespace, (kind,)) for kind in NOTE_KINDS}
    notes = _listing(store, namespace, "", Search("")).after(None).notes
    newest = notes[0].key if notes else None
    return {**_owner_of(namespace)._asdict(), "counts": counts, "newest": newest}


def _timeline(store: AMemStore, params: Params) -> Json:
    """A page of notes. `anchor` is the key of the note that a `date` or a `key` led to."""
    namespace, search = params.namespace(), Search(params.text("q", ""))
    kind = params.choice("kind", (*NOTE_KINDS, "current", "failed", "rejected"))
    listing, anchor = _listing(store, namespace, kind, search), None
    turns = {"after": listing.after, "before": listing.before, "around": listing.around}
    if turn := next((name for name in turns if params.text(name, "")), None):
        page = turns[turn](params.cursor(turn))
    else:
        if day := params.day("date"):
            anchor = listing.on(day)
        elif key := params.text("key", ""):
            anchor = listing.find(_records(store).get(namespace, key))
        page = listing.around(Cursor.of(anchor)) if anchor else listing.after(None)
    notes = [
        {**views.summary(note), "cursor": str(Cursor.of(note)), "matches": search.matches(note)}
        | ({"rejections": views.rejections(note)} if kind == "rejected" else {})
        for note in page.notes
    ]
    return {
        "notes": notes,
        "previous": notes[0]["cursor"] if page.has_newer else None,
        "next": notes[-1]["cursor"] if page.has_older else None,
        "anchor": anchor and anchor.key,
    }


def _listing(store: AMemStore, namespace: Namespace, kind: str, search: Search) -> Timeline:
    records = _records(store)
    if kind == "current":
        keys = {fact.key for fact in store.facts(namespace)}
        facts = Where(namespace, kinds=("fact",))
        return Timeline(records, facts, lambda note: note.key in keys and search.accepts(note))
    where = in_stage("failed", namespace=namespace) if kind == "failed" else Where(namespace)
    kinds = (kind,) if kind in NOTE_KINDS else NOTE_KINDS

    def accepts(note: Record) -> bool:
        return (kind != "rejected" or bool(note.rejections)) and search.accepts(note)

    return Timeline(records, replace(where, kinds=kinds), accepts)


def _note(store: AMemStore, params: Params) -> Json:
    records, key = _records(store), params.text("key")
    record = records.get(params.namespace(), key)
    if record is None or not record.is_note:
        raise Refusal(f"There is no note {key!r:.80}. It may be erased.", HTTPStatus.NOT_FOUND)
    return {**views.detail(records, record), "tickets": _tickets(records, record)}


def _tickets(records: Reader, lesson: Record) -> list[Json]:
    """A lesson's sources, newest first. Unlike its readers, the operator may see whose they are."""
    learnings = {each.stamp: each for each in learnings_of(records, lesson)}
    in_force = max((ticket.version for ticket in lesson.tickets), default=0)
    return [
        {
            "text": ticket.text,
            "at": views.iso(ticket.at),
            "corrected": ticket.version < in_force,
            "thread": _thread(learnings[ticket.stamp]) if ticket.stamp in learnings else None,
        }
        for ticket in sorted(lesson.tickets, key=lambda ticket: (-ticket.version, -ticket.at))
    ]


def _thread(learning: Record) -> Json:
    return {
        "owner": _owner_of(learning.namespace)._asdict(),
        "id": learning.thread_id,
        "first_turn": next((turn.episode.key for turn in learning.supports), None),
    }


def _graph(store: AMemStore, params: Params) -> Json:
    return views.graph_around(
        _records(store), params.namespace(), params.texts("key"), _GRAPH_NOTES
    )


def _recall(store: AMemStore, params: Params) -> Json:
    namespace, budget = params.namespace(), params.count("budget", _MAX_BUDGET)
    query = params.text("q")
    recall = store.recall(namespace, query, max_tokens=budget)
    by_key = {hit.note.key: hit for hit in recall.hits}
    hits = [
        {"key": hit.note.key, "score": hit.score, "reason": hit.reason, "path": _path(hit, by_key)}
        for hit in recall.hits
    ]
    on_paths = [key for hit in recall.hits for key in _path(hit, by_key)]
    return {
        "text": recall.text,
        "tokens": recall.tokens,
        "budget": budget,
        "query_chars": len(query),
        "read_chars": min(len(query), MAX_QUERY_CHARS),
        "embedder_error": _embedder_error(store, query),
        "unembedded": _records(store).count(Where(namespace, marks=((marks.UNEMBEDDED,),))),
        "hits": hits,
        "graph": views.graph_around(_records(store), namespace, on_paths, _RECALL_GRAPH_NOTES),
    }


def _embedder_error(store: AMemStore, query: str) -> str | None:
    """Recall goes on by keywords when the embedder fails, and its result does not say so."""
    try:
        _records(store).embedder.query(query)
    except EmbedderDownError as error:
        return str(error)
    return None


def _why(store: AMemStore, params: Params) -> Json:
    namespace, budget = params.namespace(), params.count("budget", _MAX_BUDGET)
    why = internals_of(store).why(
        namespace, params.text("q"), params.text("key"), max_tokens=budget
    )
    return {"recalled": why.verdict == "shown", "label": why.verdict, "sentence": why.detail}


def _path(hit: Hit, hits: dict[str, Hit]) -> list[str]:
    """The keys that lead to a hit, ending with its own. The first may be outside the block."""
    path = [hit.note.key]
    while (last := hits.get(path[-1])) and last.via is not None and last.via not in path:
        path.append(last.via)
    return path[::-1]


def _work(store: AMemStore, params: Params) -> Json:
    """As many jobs as the page asks for: the newest that failed, and the next that will run."""

    def listed(name: str, stages: tuple[Stage, ...], *, descending: bool) -> list[Json]:
        found = _records(store).ordered(in_stage(*stages), Order("queued", descending))
        wanted = islice(found, params.count(name, _MAX_JOBS, default=_LISTED))
        return [_job(record, record.job) for record in wanted if record.job]

    jobs = {
        "failed": listed("failed", ("failed",), descending=True),
        "pending": listed("pending", PENDING, descending=False),
    }
    return {"status": asdict(store.status()), "jobs": jobs}


def _rejections(store: AMemStore, params: Params) -> Json:
    """The rejected proposals that notes hold, by owner. No index finds them, so notes are read."""
    records, now = _records(store), clock.now()
    own = params.namespace() if params.text("ns", "") else None
    others = (note for note in records.scan(Where(kinds=NOTE_KINDS)) if note.namespace != own)
    notes = records.scan(Where(own, kinds=NOTE_KINDS)) if own else ()
    counts: Counter[Namespace] = Counter()
    for note in chain(notes, islice(others, _SCANNED_NOTES)):
        if note.rejections and note.is_live(now):
            counts[note.namespace] += len(note.rejections)
    listed = sorted(counts, key=lambda each: (each != own, -counts[each], each))[:_LISTED]
    return {
        "owners": [{**_owner_of(each)._asdict(), "rejected": counts[each]} for each in listed],
        "total": counts.total(),
        "read_only_first": _SCANNED_NOTES if next(others, None) else None,
    }


def _job(record: Record, job: Job) -> Json:
    is_move = record.kind == "ledger"  # It stands for the jobs that it has parked.
    return {
        "owner": _owner_of(target_of(record) if is_move else record.namespace)._asdict(),
        "is_move": is_move,
        "note": views.summary(record) if record.is_note else None,
        "learning_from": record.thread_id if record.kind == "learning" else None,
        "stage": "moving" if is_move and job.stage != "failed" else job.stage,
        "queued": views.iso(job.queued),
        "attempts": job.attempts,
        "error": job.error,
    }


def _records(store: AMemStore) -> Reader:
    return internals_of(store).reader


ROUTES: dict[str, Callable[[AMemStore, Params], Json]] = {
    "/api/users": _users,
    "/api/user": _user,
    "/api/timeline": _timeline,
    "/api/note": _note,
    "/api/graph": _graph,
    "/api/recall": _recall,
    "/api/why": _why,
    "/api/work": _work,
    "/api/rejections": _rejections,
}


class _Owner(NamedTuple):
    ns: str
    name: str  # A user's id as the app gave it, or else the namespace's labels.
    is_user: bool


def _owner_of(namespace: Namespace) -> _Owner:
    user_id = unescaped(namespace[-1])
    try:
        is_user = user_namespace(user_id) == namespace
    except ValueError:  # No user can have this id.
        is_user = False
    return _Owner(joined(namespace), user_id if is_user else " / ".join(namespace), is_user)


def _matching(namespaces: list[Namespace], typed: str) -> list[Namespace]:
    """The namespaces whose owner's name holds `typed`, the closest first."""
    wanted = folded(typed)

    def order(namespace: Namespace) -> tuple[object, ...]:
        owner = _owner_of(namespace)
        name = folded(owner.name)
        # Numbers are padded so that user 7 comes before user 17, and 17 before 107.
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(24), name)
        closeness = owner.name == typed, name == wanted, name.startswith(wanted)
        return not owner.is_user, *(not close for close in closeness), padded

    return sorted((ns for ns in namespaces if wanted in folded(_owner_of(ns).name)), key=order)


def _meant(found: list[Namespace], typed: str) -> _Owner | None:
    """The owner that Enter opens. There is none if it could be the wrong customer."""
    owners, wanted = list(map(_owner_of, found)), folded(typed)
    exact = [owner for owner in owners if owner.name == typed]
    if named := exact or [owner for owner in owners if folded(owner.name) == wanted]:
        return named[0] if len(named) == 1 else None
    # The only match is opened, unless what was typed is part of a longer number in it.
    whole_numbers = rf"(?!(?<=\d)\d){re.escape(wanted)}(?!(?<=\d)\d)"
    if len(owners) == 1 and re.search(whole_numbers, folded(owners[0].name)):
        return owners[0]
    return None
