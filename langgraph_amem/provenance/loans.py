"""The rule of provenance: whatever the LLM wrote names the notes whose words it took.

Each word is looked up in what the LLM was shown. A word that it found in derived text is put down
to the note from which that text had it, so a loan always names where the word began. Nothing here
reads or writes the store.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from ..model import clock
from ..model.record import Loan, Record, Ref
from ..text.english import ROLES
from ..text.vocabulary import Vocabulary, content_words, tokens
from ..text.words import clip, stems

# A word that more of the shown notes have is no secret of any, so only the closest is named.
_MAX_LENDERS = 3
# A word that the LLM chose for more notes than this is just the way that it writes.
_MAX_WORDINGS = 2
_OWN_CHARS = 16_000  # The LLM never reads more of one part of a note.

_Test = Callable[[Vocabulary, str], bool]


class _Lender:
    """A note as the LLM saw it. `shown` may hold its own words, and derived text with loans."""

    def __init__(self, note: Record, shown: str) -> None:
        self.note, self.shown = note, Vocabulary(shown)
        self._loans = [(loan, Vocabulary(" ".join(loan.words))) for loan in loans_of(note)]

    @functools.cached_property
    def _own(self) -> Vocabulary:
        return Vocabulary("" if self.note.supports else own_words(self.note))

    def sources(self, word: str, test: _Test) -> list[Ref]:
        """The notes in which this word began. There are none if the LLM came up with it."""
        if test(self._own, word):
            return [self.note.ref]
        lent = (loan for loan, words in self._loans if not loan.guessed and test(words, word))
        sources = [loan.source for loan in lent]
        if (described := self.note.description) and described.origins:  # Before format 3.
            sources += filter(None, map(described.origins.get, stems(word)))
        return sources

    def guesses(self, word: str) -> list[Ref]:
        return [loan.source for loan, _ in self._loans if loan.guessed and word in loan.words]

    @functools.cached_property
    def opener(self) -> str:
        return _opener(self.note.text if self.note.supports else self.note.descriptors.summary)


class Lenders:
    """All that one prompt showed: each note, with the text that stood for it."""

    def __init__(self, shown: Iterable[tuple[Record, str]]) -> None:
        self._lenders = {note.ref: _Lender(note, text) for note, text in shown}

    def trace(
        self, texts: Iterable[str], own: Sequence[Record] = (), after: Sequence[Record] = ()
    ) -> tuple[Loan, ...]:
        """The loans of what the LLM wrote.

        Args:
            texts: Its sentences and terms.
            own: The notes that it is about. A word that one of them has is taken from no other.
            after: The notes that it may paraphrase, such as the turns just before.
        """
        texts = list(texts)
        owners = [self._owner(note) for note in own]
        at = own[0].created if own else 0
        others = sorted(
            self._lenders.values(), key=lambda x: (x.note.created > at, abs(at - x.note.created))
        )
        openers = set(map(_opener, texts))
        loans: dict[tuple[Ref, bool], list[str]] = {}
        for word in content_words(" ".join(texts)):
            if word in ROLES:
                continue
            sources = _sources(word, owners, others)
            guesses = [] if sources else _guesses(word, owners, others, after, word in openers)
            for source in dict.fromkeys(sources or guesses):
                loans.setdefault((source, not sources), []).append(word)
        return tuple(Loan(ref, tuple(words), guessed) for (ref, guessed), words in loans.items())

    def _owner(self, note: Record) -> _Lender:
        """A note that a plan has revised is not the one that was shown."""
        known = self._lenders.get(note.ref)
        return known if known and known.note.edits == note.edits else _Lender(note, "")


def _sources(word: str, owners: Sequence[_Lender], others: Sequence[_Lender]) -> list[Ref]:
    """The same word counts before one like it, or "Northwind" would pass for one's own "north"."""
    for test in (Vocabulary.has, Vocabulary.overlaps):
        for owner in owners:
            if sources := owner.sources(word, test):
                return sources
        found = (each.sources(word, test) for each in others if test(each.shown, word))
        if lent := list(filter(None, found)):
            sources = list(dict.fromkeys(ref for each in lent for ref in each))
            return sources if len(sources) <= _MAX_LENDERS else lent[0]
    return []


def _guesses(
    word: str,
    owners: Sequence[_Lender],
    others: Sequence[_Lender],
    after: Sequence[Record],
    opens: bool,
) -> list[Ref]:
    """No note has this word, so it may be the LLM's word for what one of them says."""
    own = {owner.note.ref for owner in owners}
    worded = [each for each in others if each.shown.has(word) and each.note.ref not in own]
    kept = [source for owner in owners for source in owner.guesses(word)]
    if len(worded) > _MAX_WORDINGS:
        return kept
    # Sentences begin with the same few verbs, and a digest is replaced as its thread goes on.
    notes = (e.note for e in worded if not (opens and e.opener == word) and e.note.kind != "digest")
    return [*kept, *(note.ref for note in (*after, *notes))]


def loans_of(note: Record) -> tuple[Loan, ...]:
    """The loans of the derived text that stands for a note now."""
    described = note.description.loans if note.description else ()
    worded = note.supports[0].loans if note.supports else ()
    return (*note.loans, *worded, *described)


def from_others(loans: Iterable[Loan], note: Record) -> tuple[Loan, ...]:
    """What is stored in a note goes with it, and need not name it."""
    return tuple(loan for loan in loans if loan.source != note.ref)


def unsaid(subject: str, fact: str) -> str:
    """The words of a subject that need loans of their own, as its fact does not have them."""
    said = Vocabulary(fact)
    return " ".join(word for word in content_words(subject) if not said.has(word))


def subject_loans(old: Record, text: str) -> tuple[Loan, ...]:
    """The loans of a fact that has this text, and the subject of the fact that it replaces."""
    words = unsaid(old.subject, text)
    return still_in(words, [Loan(old.ref, tuple(tokens(words))), *loans_of(old)])


def confirming(fact: Record, loans: Iterable[Loan]) -> tuple[Loan, ...]:
    """The loans of one more source of a fact, whose wording may have changed since it was shown."""
    own = still_in(fact.text, from_others(loans, fact))
    traced = {word for loan in own for word in loan.words}
    rest = " ".join(word for word in tokens(fact.text) if word not in traced)
    return (*own, *still_in(rest, loans_of(fact)))


def lent_by(stamp: str, loans: Iterable[Loan]) -> set[str]:
    return {word for loan in loans if loan.source.stamp == stamp for word in loan.words}


def still_in(text: str, loans: Iterable[Loan]) -> tuple[Loan, ...]:
    """The loans of a text that has lost words. A loan holds words, so it must lose them too."""
    left = set(tokens(text))
    kept = (replace(loan, words=tuple(w for w in loan.words if w in left)) for loan in loans)
    return tuple(loan for loan in kept if loan.words)


def with_loans(derived: Record, turns: Mapping[Ref, Record]) -> Record:
    """A fact or digest from before format 3, with the loans that its turns account for."""
    named = (ref for each in derived.supports for ref in (each.episode, *each.context))
    own = [turns[ref] for ref in dict.fromkeys(named) if ref in turns]
    return replace(derived, loans=Lenders(()).trace([derived.text, derived.subject], own))


def own_words(note: Record) -> str:
    steps = (part for step in note.steps for part in (step.tool, step.arguments, step.result))
    day = clock.to_datetime(note.at, note.utc_offset).date().isoformat()
    parts = (note.speaker or "", day, day[:7], note.text, note.reply or "", *steps)
    return " ".join(clip(part, _OWN_CHARS) for part in parts)


def _opener(sentence: str) -> str:
    """The first word of a text that has several."""
    words = [word for word in content_words(sentence) if word not in ROLES]
    return words[0] if len(words) > 1 else ""
