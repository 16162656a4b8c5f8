"""The work of one job. Every step can be replayed after a crash."""

import functools
from collections.abc import Callable, Sequence

from msgspec.structs import replace
from opentelemetry.trace import Span

from .. import tracing
from ..evolution import index, lessons, stretch
from ..evolution.advisor import Advisor, Answer, Messages, Usage
from ..model import clock
from ..model.record import Job, Record, Ref
from ..model.status import Tally
from ..provenance.erasure import Eraser
from ..provenance.revisions import bereaved
from ..storage.records import Records
from . import tuning
from .moves import Move
from .queue import job_of
from .stretches import needs_call


class _NoteErasedError(Exception):
    """Ends the planning of a stretch, so that no second look is shown an erased note."""


class Jobs:
    def __init__(
        self, records: Records, eraser: Eraser, advisor: Advisor | None, tally: Tally
    ) -> None:
        self._records, self._eraser = records, eraser
        self._advisor, self._tally = advisor, tally
        self.lessons = lessons.Lessons(records, eraser)

    @property
    def has_llm(self) -> bool:
        return self._advisor is not None

    def run(self, claimed: Sequence[Record], usage: Usage | None = None) -> set[Ref]:
        """Do one job, or several together. Returns notes that are known to have left the stage."""
        first, stage = claimed[0], job_of(claimed[0]).stage
        with tracing.span(stage, first.namespace) as span:
            span.set_attributes({"amem.key": first.key, "amem.keys": [r.key for r in claimed]})
            with self._records.embedding_later():
                for record in claimed:
                    self._eraser.prepare(record, job_of(record))
            if first.kind == "erased":
                self._eraser.finish(first, leased=True)
            elif first.kind == "ledger":
                Move(self._records, self._eraser, first).finish()
            elif first.kind in lessons.KINDS:
                self._learn(first, usage or Usage(self._tally))
            elif not first.is_live(clock.now()):
                self._eraser.erase([(first.namespace, first.key)], if_expired=True)
            elif stage == "index":
                return self._index(claimed)
            else:
                return self._evolve(claimed, usage or Usage(self._tally), span)
            return set()

    def settle_stated(self, fact: Record) -> None:
        index.settle_stated(self._records, self._eraser, fact)

    def link_by_similarity(self, note: Record) -> None:
        index.link_by_similarity(self._records, self._eraser, note)

    def _index(self, claimed: Sequence[Record]) -> set[Ref]:
        for record in claimed:
            self._eraser.clear_replaced(record)
        if notes := [record for record in claimed if record.is_note]:
            index.index_notes(self._records, self._eraser, notes, self._consults)
        unlinked = {r.ref for r in claimed if r.is_note and r.unembedded and not r.supports}

        def advance(old: Record) -> Record:
            if old.job is None or old.job.stage != "index":
                return old
            # A note with no vector yet is linked in the next stage, which waits for the embedder.
            consults = self._consults(old)
            if not (consults or old.ref in unlinked or old.job.plan):
                return replace(old, job=None)
            job = Job("evolve", old.job.queued, plan=old.job.plan, flushed=old.job.flushed)
            return replace(old, job=replace(job, use_llm=consults))

        return self._finish(claimed, advance)

    def _finish(self, notes: Sequence[Record], edit: Callable[[Record], Record]) -> set[Ref]:
        finished = self._records.update_many(notes[0].namespace, [(n.ref, edit) for n in notes])
        owner = job_of(notes[0]).owner
        return {n.ref for n in finished if n and not (owner and n.job and n.job.owner == owner)}

    def _learn(self, record: Record, usage: Usage) -> None:
        def hand_on(job: Job) -> None:
            self._records.update(record.namespace, record.ref, lambda old: replace(old, job=job))

        job, advisor = replace(job_of(record), owner="", due=0), self._advisor
        if job.stage == "index":  # It was started afresh.
            hand_on(replace(job, stage="evolve"))
        elif not job.use_llm:
            self.lessons.confirm(record)
        elif advisor is None:
            hand_on(replace(job, stage="failed", queued=clock.now(), error=lessons.NEEDS_LLM))
        else:
            with self._records.embedding_later():
                ask = functools.partial(advisor.ask, usage=usage)
                self._tally.add(rejected=self.lessons.run(record, ask, advisor.guidance))

    def _consults(self, note: Record) -> bool:
        return self.has_llm and job_of(note).use_llm and stretch.wants_llm(note)

    def _evolve(self, notes: Sequence[Record], usage: Usage, span: Span) -> set[Ref]:
        unplanned = [note for note in notes if needs_call(note)] if self._advisor else []
        if self._advisor and unplanned:
            try:
                if not self._save_plans(unplanned, self._advisor, usage):
                    return set()
            finally:
                span.set_attribute("amem.input_tokens", usage.input_tokens)
                span.set_attribute("amem.output_tokens", usage.output_tokens)
        # What changes is embedded afterwards, so that a hung embedder never holds the namespace.
        with self._records.embedding_later():
            applied = stretch.apply_plans(self._records, self._eraser, notes)
            for note in notes:
                if not (note.ref in applied or unplanned or note.evolved):
                    self.link_by_similarity(note)
            return self._finish(notes, _finished)

    def _save_plans(self, notes: list[Record], advisor: Advisor, usage: Usage) -> bool:
        """False if a note was erased meanwhile, as its words may be anywhere in the answer."""
        records, namespace = self._records, notes[0].namespace

        def ask(messages: Messages, shape: type[Answer]) -> Answer:
            answer = advisor.ask(messages, shape, usage)
            if len(records.follow(namespace, (note.ref for note in notes))) < len(notes):
                raise _NoteErasedError
            return answer

        try:
            plans = stretch.plan_stretch(records, notes, ask, advisor.guidance)
        except _NoteErasedError:
            return False
        self._tally.add(rejected=sum(len(plan.rejections) for plan in plans.values()))
        with records.embedding_later():
            stretch.save_plans(records, self._eraser, namespace, plans)
        return True


def indexed_together(waiting: Sequence[Record]) -> list[Record]:
    """The first of these jobs, and those after it that can share its requests."""
    now, together, chars = clock.now(), [], 0
    for record in waiting[: tuning.INDEX_BATCH]:
        job = job_of(record)
        chars += len(record.text) + len(record.reply or "") + len(record.value or "")
        is_plain = record.is_live(now) and record.kind not in lessons.KINDS
        if not is_plain or job.attempts or job.due > now or chars > tuning.INDEX_CHARS:
            break
        together.append(record)
    return together or [waiting[0]]


def _finished(old: Record) -> Record:
    if old.job is None or old.job.stage != "evolve":
        return old
    done = replace(old, job=None)
    return bereaved(done) if old.bereft and old.job.plan else done  # It lost text while it ran.
