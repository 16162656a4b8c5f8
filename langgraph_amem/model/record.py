"""What is stored for each item or note. These structs are the format: see docs/format.md."""

import secrets
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

FORMAT = 3
AGENT = "assistant"  # What this speaker says is never a source of the user's facts.
LEARNING = "L"  # Begins the stamp of a learning record, the only one that another namespace names.

Namespace = tuple[str, ...]
Outcome = Literal["worked", "failed", "approved", "rejected"]
# Read a link from the note that holds it, as in "this note `updates` the other".
LinkKind = Literal[
    "previous",
    "next",
    "similar",
    "related",
    "updates",
    "updated_by",
    "continues",
    "continued_by",
    "same",
]
Change = Literal["indexed", "described", "revised", "retagged", "superseded", "merged"]
# A "draft" is a turn that is still running. "index" needs no LLM, and "evolve" is the LLM's call.
# A job is "moving" while its note is on the way to another namespace.
Stage = Literal["draft", "index", "evolve", "failed", "moving"]


def new_stamp() -> str:
    return secrets.token_hex(8)


class Stored(Struct, frozen=True, omit_defaults=True, gc=False):
    """Base of the stored structs."""


class Ref(Stored, frozen=True, array_like=True):
    """A note in the same namespace. Overwriting a key changes its stamp."""

    key: str
    stamp: str


class Link(Stored, frozen=True, array_like=True):
    to: Ref
    kind: LinkKind
    weight: float

    @property
    def in_thread(self) -> bool:
        return self.kind in ("previous", "next")


class ToolUse(Stored, frozen=True):
    tool: str
    arguments: str = ""
    result: str = ""
    failed: bool = False


class Descriptors(Stored, frozen=True):
    keywords: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    context: str = ""
    situations: tuple[str, ...] = ()  # Later requests in which the note will matter.
    summary: str = ""  # A short restatement of the note that stands on its own.
    covers_reply: bool = False  # Before format 3, a summary told only the speaker's half.

    @property
    def text(self) -> str:
        return " ".join(
            filter(None, (self.context, self.summary, *self.keywords, *self.tags, *self.situations))
        )


class Loan(Stored, frozen=True, array_like=True):
    """Words of a text by the LLM, and the note that they came from."""

    source: Ref
    words: tuple[str, ...]
    guessed: bool = False  # No note has these words, but they may put that one in other words.


class Edit(Stored, frozen=True):
    """One revision: new descriptors, or the note's loss to a `winner`."""

    change: Change
    at: int
    number: int = 0
    cause: Ref | None = None
    descriptors: Descriptors | None = None
    winner: Ref | None = None
    # Before format 3, these two stood for `loans`: stamps, and the note of each borrowed stem.
    seen: tuple[str, ...] = ()
    origins: dict[int, Ref] = {}
    undone_at: int | None = None
    loans: tuple[Loan, ...] = ()

    def stamps(self) -> Iterator[str]:
        yield from self.seen
        yield from (loan.source.stamp for loan in self.loans)
        yield from (ref.stamp for ref in (self.cause, self.winner, *self.origins.values()) if ref)


class Support(Stored, frozen=True):
    """An episode that a fact or a digest rests on. For a fact, it quotes the user's words."""

    episode: Ref
    quote: str
    at: int
    # The other notes without which it means nothing, such as the question that the quote answers.
    context: tuple[Ref, ...] = ()
    loans: tuple[Loan, ...] = ()  # Those of the fact's text, as far as this episode vouches for it.

    def stamps(self) -> Iterator[str]:
        """The notes that it rests on, which are not those that it only has words from."""
        return (ref.stamp for ref in (self.episode, *self.context))


class Ticket(Stored, frozen=True):
    """One source of a lesson, with the lesson as that ticket alone gave it."""

    stamp: str  # That of its learning record, which is in the customer's namespace.
    text: str
    at: int
    version: int  # Tickets that agree share it, and the highest is in force.
    situations: tuple[str, ...] = ()


class Rejection(Stored, frozen=True):
    """A part of the LLM's proposal that was not applied, and why."""

    proposed: str
    reason: str
    seen: tuple[str, ...] = ()  # The stamps of the other notes whose words it may hold.


class PlannedFact(Stored, frozen=True):
    ref: Ref
    text: str = ""  # It is empty when `ref` is a stored fact, which the note confirms.
    subject: str = ""
    quote: str = ""
    standing: bool = False
    rivals: tuple[Ref, ...] = ()
    context: tuple[Ref, ...] = ()  # As in `Support`.
    valid_until: int | None = None
    loans: tuple[Loan, ...] = ()
    subject_loans: tuple[Loan, ...] = ()


class PlannedDigest(Stored, frozen=True):
    ref: Ref
    text: str
    turns: tuple[Support, ...]
    loans: tuple[Loan, ...] = ()


class Plan(Stored, frozen=True):
    """An LLM's proposal after the checks. It is saved first, so a replay needs no new call."""

    edits: tuple[tuple[Ref, Edit], ...] = ()
    links: tuple[Link, ...] = ()
    facts: tuple[PlannedFact, ...] = ()
    sources: tuple[Ref, ...] = ()  # Every other note that the plan draws on.
    digest: PlannedDigest | None = None
    rejections: tuple[Rejection, ...] = ()
    evolved: bool = False  # False if the LLM's answer left the note out.


class Job(Stored, frozen=True):
    stage: Stage
    queued: int
    due: int = 0  # When the back-off ends, or the lease that `owner` holds.
    owner: str = ""
    attempts: int = 0
    error: str = ""
    use_llm: bool = True
    stale: tuple[str, ...] = ()  # Earlier stamps of this key, whose traces must be cleared.
    supersedes: tuple[Ref, ...] = ()
    plan: Plan | None = None
    flushed: bool = False  # Another process waits for it, so its thread need not be idle first.
    part: str = ""  # Shared by the notes of one half of a stretch that failed as a whole.


class Record(Stored, frozen=True):
    namespace: Namespace
    key: str
    stamp: str
    kind: Literal["item", "episode", "fact", "digest", "lesson", "learning", "erased", "ledger"]
    created: int
    updated: int
    at: int
    utc_offset: int = 0
    ttl: float | None = None
    expires: int | None = None
    # The value is JSON text, because Qdrant alters large integers and cannot reopen deep nesting.
    value: str | None = None  # It is None for a note from `remember`.
    paths: tuple[str, ...] = ()  # The parts of `value` that are indexed.
    metadata: str | None = None
    text: str = ""
    reply: str | None = None
    speaker: str | None = None
    thread_id: str | None = None
    steps: tuple[ToolUse, ...] = ()
    outcome: Outcome | None = None
    comment: str | None = None
    pinned: bool = False
    deep: bool = False  # Whether its passages are indexed, and not only its start.
    links: tuple[Link, ...] = ()
    edits: tuple[Edit, ...] = ()
    facts: tuple[Ref, ...] = ()
    subject: str = ""
    standing: bool = False
    supports: tuple[Support, ...] = ()  # A stated, edited or imported fact has none.
    job: Job | None = None
    unembedded: bool = False  # The embedder was down, so only keywords find it until its job runs.
    valid_until: int | None = None  # When a fact stops holding.
    rejections: tuple[Rejection, ...] = ()
    evolved: bool = False  # An LLM has read it. In format 1, only a "described" revision says so.
    by_user: bool = False  # A fact that is the user's own word, though no episode supports it.
    abridged: bool = False  # A forgotten fact was cut out of it, so it yields no more facts.
    loans: tuple[Loan, ...] = ()  # Those of a digest's text, or of a fact's subject.
    bereft: bool = False  # An erasure took text that the LLM wrote for it, or its thread's digest.
    filter: str | None = None  # The filter under which it was said, as canonical JSON.
    tickets: tuple[Ticket, ...] = ()  # A lesson's sources.
    into: Namespace = ()  # Where a learning record's lesson goes.

    @property
    def ref(self) -> Ref:
        return Ref(self.key, self.stamp)

    @property
    def is_note(self) -> bool:
        return self.kind in ("episode", "fact", "digest", "lesson")

    @property
    def leaves_traces(self) -> bool:
        return self.is_note or self.kind == "learning"

    @property
    def description(self) -> Edit | None:
        """The revision whose descriptors are in force."""
        for edit in reversed(self.edits):
            if edit.descriptors is not None and edit.undone_at is None:
                return edit
        return None

    @property
    def descriptors(self) -> Descriptors:
        edit = self.description
        return (edit and edit.descriptors) or Descriptors()

    @property
    def superseded_by(self) -> Ref | None:
        for edit in reversed(self.edits):
            if edit.winner and edit.undone_at is None:
                return edit.winner
        return None

    @property
    def said_at(self) -> int:
        """When it was last said: a repeated fact is as new as its latest support."""
        return max(support.at for support in self.supports) if self.supports else self.at

    def is_live(self, now: int) -> bool:
        is_hidden = self.kind in ("learning", "erased", "ledger")
        return not is_hidden and (self.expires is None or self.expires > now)

    def borrowed(self) -> Iterator[Loan]:
        """Every loan in it."""
        yield from self.loans
        yield from (loan for edit in self.edits for loan in edit.loans)
        yield from (loan for support in self.supports for loan in support.loans)

    def mentions(self) -> set[str]:
        """Stamps of the other notes that left a trace here."""
        plan = self.job and self.job.plan
        refs = (
            *(link.to for link in self.links),
            *self.facts,
            *(loan.source for loan in self.borrowed()),
            *(plan.sources if plan else ()),
            *(self.job.supersedes if self.job else ()),
        )
        stamps = {ref.stamp for ref in refs}.union(
            *(edit.stamps() for edit in self.edits),
            *(support.stamps() for support in self.supports),
            *(rejection.seen for rejection in self.rejections),
            (ticket.stamp for ticket in self.tickets),
        )
        return stamps - {self.stamp}
