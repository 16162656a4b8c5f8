"""The digest of a thread: its course in order, and how it ended."""

from ..model import clock
from ..model.record import Job, PlannedDigest, Record, Ref, Support, new_stamp
from ..provenance.loans import Lenders
from ..provenance.walls import beside
from ..storage import marks
from ..storage.backend import Where
from ..storage.records import Records, RecordUpdate
from . import tuning
from .candidates import Thread


def digest_words(thread: Thread) -> int:
    grown = tuning.DIGEST_WORDS + tuning.DIGEST_WORDS_PER_TURN * len(_covered(thread))
    return min(grown, tuning.MAX_DIGEST_WORDS)


def plan_digest(thread: Thread, text: str, lenders: Lenders) -> PlannedDigest:
    stamp, own = new_stamp(), [*thread.notes, *thread.earlier, thread.digest]
    loans = lenders.trace([text], [record for record in own if record])
    return PlannedDigest(Ref(f"digest-{stamp}", stamp), text, _covered(thread), loans)


def _covered(thread: Thread) -> tuple[Support, ...]:
    """The turns that the next digest tells."""
    turns = {each.episode: each for each in (thread.digest.supports if thread.digest else ())}
    for turn in thread.turns:
        if turn.kind == "episode":
            turns.setdefault(turn.ref, Support(turn.ref, "", turn.at))
    return tuple(turns.values())


def record_digest(records: Records, last: Record, planned: PlannedDigest) -> list[Ref]:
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
