"""Evolving a stretch: several notes of one scope, which the LLM reads in one call.

Each note still gets a plan of its own. The plans are saved before they are applied, so that a
replay after a crash needs no second call.
"""

import functools
import itertools
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from ..facts.corrections import contest, record_fact
from ..facts.grounding import asks
from ..model import clock
from ..model.errors import EmbedderDownError
from ..model.record import (
    Edit,
    Job,
    Namespace,
    Plan,
    PlannedDigest,
    Record,
    Ref,
)
from ..provenance.erasure import Eraser
from ..provenance.revisions import with_edit
from ..provenance.walls import Walls, beside, conditions_of, scope_of
from ..storage import marks
from ..storage.backend import Where
from ..storage.records import Records, RecordUpdate
from ..storage.workspace import Workspace
from ..text.words import is_farewell, is_small_talk
from . import index, prompts, tuning
from .advisor import Answer, Messages
from .briefing import brief, says_something, turn_view, turns_before
from .hosts import BadAnswerError
from .planner import Planner
from .prompts import Proposal, Verdicts
from .tuning import STRETCH_NOTES as STRETCH_NOTES

_log = logging.getLogger("langgraph_amem")


class Ask(Protocol):
    def __call__(self, messages: Messages, answer: type[Answer], /) -> Answer: ...


class Estimate(NamedTuple):
    calls: int
    input_tokens: int
    output_tokens: int


def wants_llm(note: Record) -> bool:
    """Small talk in a thread does, because "yes please" may answer a question."""
    derived = bool(note.supports or note.tickets)
    return note.is_note and not derived and (note.thread_id is not None or says_something(note))


def is_unseen(note: Record) -> bool:
    described = any(edit.change == "described" for edit in note.edits)
    return wants_llm(note) and (note.bereft or not (note.evolved or described))


def strand(note: Record) -> object:
    """What the notes that must be read in order have in common."""
    return note.thread_id, conditions_of(note)


def next_stretch(waiting: Sequence[Record]) -> list[Record]:
    """The notes of a namespace that one call reads, oldest first.

    They are as many of the first note's thread as fit. If all do, whole threads of the same scope
    follow while there is room.
    """
    strands: dict[object, list[Record]] = {}
    for note in waiting:
        strands.setdefault(strand(note), []).append(note)
    own, *others = strands.values()
    stretch = _fitting(own)
    scope = set(map(scope_of, own))
    if len(stretch) == len(own) and len(scope) == 1:
        alike = (notes for notes in others if set(map(scope_of, notes)) == scope)
        for notes in itertools.islice(alike, tuning.STRETCH_THREADS - 1):
            if len(_fitting(joined := [*stretch, *notes])) < len(joined):
                break
            stretch = joined
    taken = {note.ref for note in stretch}
    return [note for note in waiting if note.ref in taken]


def _fitting(notes: Sequence[Record]) -> list[Record]:
    sizes = itertools.accumulate(map(_shown_chars, notes[: tuning.STRETCH_NOTES]))
    return list(notes[: max(1, sum(size <= tuning.STRETCH_CHARS for size in sizes))])


def estimate(stretch: Sequence[Record]) -> Estimate:
    """About what evolving one stretch costs, if it needs its second look."""
    if not any(map(says_something, stretch)):
        return Estimate(0, 0, 0)
    own = sum(map(_shown_chars, stretch)) // tuning.CHARS_PER_TOKEN
    shown = tuning.CALL_TOKENS + len(stretch) * tuning.CANDIDATE_TOKENS + own
    return Estimate(2, shown, len(stretch) * tuning.ANSWER_TOKENS)


def plan_stretch(
    records: Records, notes: Sequence[Record], ask: Ask, guidance: str | None = None
) -> dict[Ref, Plan]:
    """Ask the LLM about a stretch, and return a plan for each note, in order. Writes nothing."""
    walls = Walls.of(records, notes[0].namespace, notes)
    plans: dict[Ref, Plan] = {}
    in_order = sorted(notes, key=lambda note: note.created)
    for together in walls.split(in_order):  # It is one group, unless a thread changed sides.
        plans |= _plan(records, together, walls, ask, guidance)
    return {note.ref: plans[note.ref] for note in notes}


def _plan(
    records: Records, notes: Sequence[Record], walls: Walls, ask: Ask, guidance: str | None
) -> dict[Ref, Plan]:
    is_worth_a_call = any(says_something(note) or note.bereft for note in notes)
    if not (is_worth_a_call or any(_answers(records, walls, n) for n in notes)):
        return {note.ref: Plan(evolved=True) for note in notes}
    horizon = index.horizon(records, notes[0])
    briefing = Workspace(records).run(lambda view: brief(view, notes, walls, horizon))
    proposal = ask(prompts.evolve_request(briefing, guidance), Proposal)
    named = {card.id for card in proposal.notes}
    if named.isdisjoint(briefing.notes) and any(map(says_something, notes)):
        raise BadAnswerError("the LLM's answer has the id of none of the notes")
    plans = Planner(briefing, functools.partial(_closeness, records)).plan(
        proposal,
        lambda claims, pairs: ask(prompts.second_look_request(briefing, claims, pairs), Verdicts),
    )
    for ref, plan in plans.items():
        for rejection in plan.rejections:
            _log.info("A proposal for note %r was rejected: %s.", ref.key, rejection.reason)
    return plans


def save_plans(
    records: Records, eraser: Eraser, namespace: Namespace, plans: Mapping[Ref, Plan]
) -> None:
    def saving(plan: Plan) -> Callable[[Record], Record]:
        def save(old: Record) -> Record:
            # A job that lost `use_llm` was rolled back while the LLM was answering.
            if old.job is None or old.job.plan is not None or not old.job.use_llm:
                return old
            return replace(old, job=replace(old.job, plan=plan), bereft=False)

        return save

    with eraser.gate.hold(namespace):
        records.update_many(namespace, [(ref, saving(plan)) for ref, plan in plans.items()])
        eraser.recheck(namespace, {ref for plan in plans.values() for ref in plan.sources})


def apply_plans(records: Records, eraser: Eraser, notes: Sequence[Record]) -> set[Ref]:
    """Apply the plans that are saved with these notes, and return the notes that still had one."""
    namespace, workspace = notes[0].namespace, Workspace(records)

    def apply(view: Records) -> tuple[set[Ref], set[Ref], list[Ref]]:
        # They are read again, because erasing another note may have taken parts out of a plan.
        saved = view.follow(namespace, (note.ref for note in notes))
        applied, involved, outdated = set[Ref](), set[Ref](), list[Ref]()
        for note in filter(None, (saved.get(each.ref) for each in notes)):
            if plan := note.job and note.job.plan:
                applied.add(note.ref)
                involved |= _apply(view, note, plan)
                outdated += _record_digest(view, note, plan.digest) if plan.digest else []
        return applied, involved, outdated

    with eraser.gate.hold(namespace):
        applied, involved, outdated = workspace.run(apply)
        involved -= workspace.commit()
        for digest in outdated:
            eraser.discard(namespace, digest)
        eraser.recheck(namespace, involved)
    return applied


def _apply(records: Records, note: Record, plan: Plan) -> set[Ref]:
    """Returns the notes of which it may have left a trace."""

    def mark(old: Record) -> Record:
        own = (edit for ref, edit in plan.edits if ref == note.ref)
        # A wish stands by its wording only until an LLM has made facts of it.
        standing = old.standing and not (plan.evolved and old.kind == "episode")
        marked = replace(old, evolved=plan.evolved, rejections=plan.rejections, standing=standing)
        return functools.reduce(with_edit, own, marked)

    revisions = [(r, functools.partial(_revised, edit=e)) for r, e in plan.edits if r != note.ref]
    records.update_many(note.namespace, [(note.ref, mark), *revisions])
    involved = {*index.connect(records, note, plan.links), *plan.sources}
    for planned in plan.facts:
        fact = note if planned.ref == note.ref else record_fact(records, note, planned)
        if fact:
            involved |= contest(records, fact, planned.rivals, note.ref)
    return involved


def _record_digest(records: Records, last: Record, planned: PlannedDigest) -> list[Ref]:
    """Write the digest of the thread that ends with `last`, and return those that it takes in."""
    turns = records.follow(last.namespace, (support.episode for support in planned.turns))
    if not turns:
        return []
    now = clock.now()
    digest = Record(
        last.namespace,
        planned.ref.key,
        planned.ref.stamp,
        "digest",
        created=now,
        updated=now,
        at=last.at,
        utc_offset=last.utc_offset,
        text=planned.text,
        thread_id=last.thread_id,
        supports=planned.turns,
        loans=planned.loans,
        job=Job("index", now, use_llm=False),
    )
    digest = beside(digest, [*turns.values(), last])
    records.change([RecordUpdate(last.namespace, digest.key, lambda old: old or digest)])
    mentions = tuple(marks.mention(ref.stamp) for ref in turns)
    others = records.scan(Where(last.namespace, kinds=("digest",), marks=(mentions,)))
    return [d.ref for d in others if d.ref != digest.ref and d.supports[0].episode in turns]


def _closeness(records: Records, one: str, other: str) -> float:
    try:
        return records.embedder.closeness_of(one, other)
    except EmbedderDownError:
        return 1.0  # The answer is paid for, so the second look decides alone.


def _revised(note: Record, edit: Edit) -> Record:
    """A revision repeats its note's summary, and must not restore one that was erased since."""
    current = edit.descriptors and edit.descriptors.summary == note.descriptors.summary
    return with_edit(note, edit) if current else note


def _answers(records: Records, walls: Walls, small_talk: Record) -> bool:
    """Whether it may be the answer to a question about something."""
    if is_farewell(small_talk.text):
        return False
    replies = (turn.reply or turn.text for turn in turns_before(records, walls, small_talk, 1))
    return any(asks(reply) and not is_small_talk(reply) for reply in replies)


def _shown_chars(note: Record) -> int:
    return len(json.dumps(turn_view(note), ensure_ascii=False))
