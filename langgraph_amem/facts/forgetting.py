"""Forgetting a fact for good, while the rest of the messages that held it survives.

A message that loses words is written again under a new stamp. Everything that was derived from the
old stamp is then erased in the usual way, even if a job is deriving it at that moment. Only the
message's other facts are carried over.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ..model import clock
from ..model.record import Job, Loan, Namespace, Record, Ref, Support, ToolUse, new_stamp
from ..provenance.erasure import Eraser
from ..provenance.loans import confirming, own_words
from ..provenance.revisions import bereaved, has_lost, stale_stamps, tombstone
from ..storage.backend import Search, Where
from ..storage.reader import NOTE_KINDS, PAGE
from ..storage.records import Records
from ..text import vocabulary
from ..text.english import ROLES
from ..text.terms import cues
from ..text.vocabulary import GAP, Vocabulary, content_words, is_stop_word, is_unspaced, joined
from ..text.wishes import wishes_in
from ..text.words import stems, words
from .corrections import citing, same_speaker
from .grounding import find_quote

_SENTENCE = re.compile(r"(?:[^.!?\n\u3002\uff01\uff1f]|[.!?](?=\w))+[.!?\u3002\uff01\uff1f]*")
_CLAUSE = re.compile(r"(?:[^.,;!?\n\u3001\u3002\uff01\uff0c\uff1b\uff1f]|[.,](?=\w))+")
_OPENING_SENTENCES = 2  # A reply reacts to news at its start, often in other words.
_HIRAGANA = re.compile("[\u3040-\u309f]")
_THE_USER = re.compile("^(?:用户|ユーザー|사용자.?)")


def forget_fact(records: Records, eraser: Eraser, fact: Record) -> None:
    """Erase a fact and those that it replaced, and cut their words out of every other note."""
    namespace = fact.namespace
    with eraser.gate.hold(namespace):
        doomed = _with_replaced(records, fact)
        told = records.follow(namespace, (s.episode for each in doomed for s in each.supports))
        wordings = {each.ref: _wordings(each, told) for each in doomed}
        for whole in doomed[1:]:
            _spare_remainders(records, whole, doomed)
        told = records.follow(namespace, told)  # They may state a remainder now.
        found = _holding(records, namespace, itertools.chain(*wordings.values()))
        notes = sorted((told | found).values(), key=lambda note: note.created)
        others = records.follow(namespace, (ref for note in notes for ref in note.facts))
        scissors = _Scissors(doomed, wordings, others.values())
        # The replaced facts go first, so that a crash half way cannot bring one back.
        for replaced in reversed(doomed[1:]):
            eraser.discard(namespace, replaced.ref)
        said = (note for note in notes if note.kind == "episode" and note.value is None)
        episodes = {note.ref: note for note in said if scissors.cut(note) != note}
        uncut = (note for note in notes if note.ref not in episodes and note.ref not in wordings)
        eraser.take_from([n for n in uncut if scissors.underived(n) != n], scissors.underived)
        # The fact's own episodes go last. Until then it exists, and can be forgotten again.
        sources = {support.episode for support in fact.supports}
        for ref in sorted(episodes, key=sources.__contains__):
            _rewrite(records, eraser, episodes[ref], scissors)
        eraser.discard(namespace, fact.ref)


def forget_words(records: Records, eraser: Eraser, episode: Record, words: str) -> None:
    """Forget a part of a message, whether or not an LLM has made a fact of it."""
    wording = Wording(words)
    for fact in records.follow(episode.namespace, episode.facts).values():
        if wording.is_in(fact.text) or any(find_quote(words, q) for q in _quotes(fact, episode)):
            forget_fact(records, eraser, fact)
    if left := records.get(episode.namespace, episode.key):
        said = (Support(left.ref, words, left.at),)
        unsaved = replace(left, stamp=new_stamp(), kind="fact", text=words, supports=said)
        forget_fact(records, eraser, unsaved)


def _with_replaced(records: Records, fact: Record) -> list[Record]:
    """The fact, those that it replaced, and any of which it is what still held."""
    namespace = fact.namespace
    chain = [records.follow(namespace, [fact.ref]).get(fact.ref, fact)]
    for winner in chain:  # The list grows as the loop runs.
        losers = records.mentioning(namespace, winner.stamp)
        wholes = records.follow(namespace, (ref for s in winner.supports for ref in s.context))
        taken = {each.ref for each in chain}
        earlier = (*(r for r in losers if r.superseded_by == winner.ref), *wholes.values())
        chain += {r.ref: r for r in earlier if r.kind == "fact" and r.ref not in taken}.values()
    return chain


def _spare_remainders(records: Records, whole: Record, doomed: Sequence[Record]) -> None:
    """Let what still held of a replaced fact rest on that fact's episodes, and so outlive it."""
    namespace, gone = whole.namespace, {each.ref for each in doomed}

    def rehomed(rest: Record) -> Record:
        supports = (replace(each, loans=confirming(rest, each.loans)) for each in whole.supports)
        # With no episode behind it, it is the user's own word, and may hold nobody else's.
        if not (
            whole.supports or all(map(Vocabulary(whole.text).overlaps, content_words(rest.text)))
        ):
            return rest
        moved = replace(rest, supports=tuple(supports), subject="", loans=())
        return replace(moved, by_user=whole.by_user)

    for rest in records.mentioning(namespace, whole.stamp):
        if rest.ref not in gone and any(whole.ref in each.context for each in rest.supports):
            cite = functools.partial(citing, fact=rest.ref)
            records.update_many(namespace, [(each.episode, cite) for each in whole.supports])
            records.update(namespace, rest.ref, rehomed)


def _holding(
    records: Records, namespace: Namespace, wordings: Iterable["Wording"]
) -> dict[Ref, Record]:
    """The notes that may hold any of these wordings, which the index tells without reading them."""
    where = Where(namespace, kinds=NOTE_KINDS)
    if not records.backend.profile.cued:
        return {note.ref: note for note in records.scan(where)}
    ids = [id_ for each in wordings if each.words for id_ in _having(records, where, each.words)]
    pages = (ids[at : at + PAGE] for at in range(0, len(ids), PAGE))
    return {note.ref: note for page in pages for note in records.stored(page).values()}


def _having(records: Records, where: Where, wanted: Sequence[Sequence[str]]) -> set[str]:
    """The ids of the notes with a piece of each word. It costs what the rarest word does."""
    lookups = [{t: 1.0 for p in pieces for t in vocabulary.lookup_terms(p)} for pieces in wanted]
    depth = PAGE
    while True:
        searches = [
            Search(vector, terms, where, depth, scored=False, records=False)
            for terms in lookups
            for vector in ("terms", "passage_terms")
        ]
        found = records.fetch(searches).scores
        matches = [{*said, *replied} for said, replied in zip(found[::2], found[1::2], strict=True)]
        complete = [ids for ids in matches if len(ids) < depth]
        if len(complete) == len(matches):
            return set.intersection(*complete)
        if complete:
            where = dataclasses.replace(where, ids=list(set.intersection(*complete)))
        else:
            depth *= 4


class Wording:
    """The content words of one way to say a fact.

    Args:
        speaker: A fact may begin with "The user" or this name, which the speaker did not say.
        context: More text in the same language, to tell which words are its stop words.
    """

    def __init__(self, text: str, speaker: str | None = None, context: str = "") -> None:
        unnamed = {*ROLES.intersection(words(text)[:2]), *words(speaker or "")}
        named = [word for word in re.split(r"(\W+)", text) if word.casefold() not in unnamed]
        language = vocabulary.language_of(f"{text} {context}")
        said = _THE_USER.sub("", "".join(named))
        # A word is a list of pieces, which is longer than one only in a script without spaces.
        self.words = [*_content(said, language)] or [*_content(said, "English")]

    def is_in(self, text: str) -> bool:
        return bool(self.words) and all(self._found(text))

    def touches(self, text: str) -> bool:
        return any(self._found(text))

    def _found(self, text: str) -> Iterator[bool]:
        """Pieces overlap, so one may be missing between two others, where two words meet."""
        said = _vocabulary(text)
        for pieces in self.words:
            found = list(map(said.resembles, pieces))
            yield found[0] and found[-1] and all(map(any, itertools.pairwise(found)))


_vocabulary = functools.lru_cache(maxsize=1)(Vocabulary)  # Each wording asks about the same text.


def _content(text: str, language: str) -> Iterator[list[str]]:
    stop_words = {vocabulary.plain(word) for word in words(text) if is_stop_word(word, language)}
    for run in vocabulary.runs(text):
        if not is_unspaced(run):
            if run not in stop_words and stems(run) and (len(run) > 1 or not run.isalpha()):
                yield [run]
        elif run[0] >= "\uac00":  # Korean joins particles and endings to a word.
            yield [run[:2]]
        else:
            # Chinese has its particles, and Japanese writes its own in hiragana.
            parted = itertools.groupby(_HIRAGANA.sub(" ", run).strip() or run, _is_particle)
            yield from (vocabulary.pieces("".join(part)) for skip, part in parted if not skip)


def _is_particle(character: str) -> bool:
    return character == " " or is_stop_word(character, "Chinese")


class _Scissors:
    """Takes the words of the forgotten facts out of other notes."""

    def __init__(
        self, doomed: Sequence[Record], wordings: dict[Ref, list[Wording]], facts: Iterable[Record]
    ) -> None:
        self._doomed, self._wordings = doomed, wordings
        self._all = [wording for each in wordings.values() for wording in each]
        self._kept: dict[Ref, list[tuple[str, str]]] = {}
        for fact in facts:
            for support in () if self.dooms(fact) else fact.supports:
                self._kept.setdefault(support.episode, []).append((support.quote, fact.text))

    def dooms(self, fact: Record) -> bool:
        return fact.ref in self._wordings

    def is_in(self, text: str) -> bool:
        return any(wording.is_in(text) for wording in self._all)

    def cut(self, episode: Record) -> Record:
        text, reply = self.cut_words(episode.text, episode), episode.reply
        told = [w for f in self._doomed if _quotes(f, episode) for w in self._wordings[f.ref]]
        if reply and told:
            reply = without_reaction(reply, told, text)
        elif reply and not any(self.is_in(fact) for _, fact in self._kept.get(episode.ref, ())):
            reply = without_sentences(reply, self._all)
        steps = tuple(self._cut_step(step, told) for step in episode.steps)
        comment = episode.comment and without_sentences(episode.comment, self._all)
        cut = replace(episode, text=text, reply=reply, steps=steps, comment=comment)
        return cut if text == episode.text or wishes_in(text) else replace(cut, standing=False)

    def cut_words(self, text: str, episode: Record) -> str:
        """Cut the speaker's own words: the episode's text, or a quote from it."""
        kept = self._kept.get(episode.ref, [])
        for fact in self._doomed:
            for quote in _quotes(fact, episode):
                text = without_quote(text, quote, fact.text, kept)
            if same_speaker(fact, episode):
                text = without_clauses(text, self._wordings[fact.ref], kept)
        return text

    def underived(self, note: Record) -> Record:
        """The note without the LLM's words that repeat a forgotten fact, whatever their source."""
        if self.is_in(note.text):
            # Unless it is a digest, the words are its own, and were found to mean something else.
            return tombstone(note) if note.kind == "digest" else note
        edits = [e for e in note.edits if not (e.descriptors and self.is_in(e.descriptors.text))]
        rejections = [each for each in note.rejections if not self.is_in(each.proposed)]
        left = replace(note, edits=tuple(edits), rejections=tuple(rejections))
        return bereaved(left) if has_lost(note, left) else left

    def _cut_step(self, step: ToolUse, told: Sequence[Wording]) -> ToolUse:
        """A call made for the message that told a fact may hold it in parts, a field for each."""

        def cut(text: str) -> str:
            parts = _CLAUSE.sub(lambda c: _gap(c[0]) if _touch(told, c[0]) else c[0], text)
            return without_clauses(text if parts == text else joined(parts), self._all)

        return replace(step, arguments=cut(step.arguments), result=cut(step.result))


def _touch(wordings: Iterable[Wording], text: str) -> bool:
    return any(wording.touches(text) for wording in wordings)


def _wordings(fact: Record, told: dict[Ref, Record]) -> list[Wording]:
    """The fact's sentence, and its quotes. A quote such as "yes please" says nothing by itself."""
    context = next((told[s.episode].text for s in fact.supports if s.episode in told), "")
    own = Wording(fact.text, fact.speaker, context)
    quotes = dict.fromkeys(each.quote for each in fact.supports if own.touches(each.quote))
    return [own, *(Wording(quote, context=context) for quote in quotes)]


def _quotes(fact: Record, episode: Record) -> list[str]:
    return [support.quote for support in fact.supports if support.episode == episode.ref]


def _rewrite(records: Records, eraser: Eraser, episode: Record, scissors: _Scissors) -> None:
    namespace, stamp = episode.namespace, new_stamp()
    new = Ref(episode.key, stamp)

    def abridge(old: Record) -> Record:
        was_read = old.evolved or any(edit.change == "described" for edit in old.edits)
        return replace(
            scissors.cut(old),
            stamp=stamp,
            updated=clock.now(),
            deep=False,
            links=(),
            edits=(),
            rejections=(),
            evolved=False,
            abridged=old.abridged or was_read,
            job=_fresh_job(old, use_llm=was_read or bool(old.job and old.job.use_llm)),
        )

    left = Vocabulary(own_words(scissors.cut(episode)))

    def relent(loans: Iterable[Loan]) -> Iterator[Loan]:
        """Words that were cut, or may stand for some that were, stay with the old stamp."""
        for loan in loans:
            stays = loan.source == episode.ref and not loan.guessed
            yield (
                replace(loan, source=new) if stays and all(map(left.overlaps, loan.words)) else loan
            )

    def moved(support: Support) -> Support:
        context = tuple(new if ref == episode.ref else ref for ref in support.context)
        support = replace(support, context=context, loans=tuple(relent(support.loans)))
        if support.episode != episode.ref:
            return support
        return replace(support, episode=new, quote=scissors.cut_words(support.quote, episode))

    def carry_over(note: Record) -> Record:
        if note.kind != "fact" or scissors.dooms(note):
            return note
        supports, loans = tuple(map(moved, note.supports)), tuple(relent(note.loans))
        return replace(note, supports=supports, loans=loans)

    records.update(namespace, episode.ref, abridge)
    if (stored := records.follow(namespace, [new]).get(new)) is None:
        return  # It was erased or overwritten in the meantime.
    eraser.edit_mentions(namespace, episode.stamp, carry_over)
    eraser.clear_replaced(stored)
    has_facts = any(r.kind == "fact" for r in records.mentioning(namespace, stamp))
    if not (has_facts or stored.steps or stems(f"{stored.text} {stored.reply or ''}")):
        eraser.discard(namespace, new)


def _fresh_job(old: Record, *, use_llm: bool) -> Job:
    """It keeps a running job's lease, because that job may yet write a trace."""
    job = Job("index", clock.now(), use_llm=use_llm, stale=stale_stamps(old))
    if old.job and old.job.stage == "draft":
        return replace(job, stage="draft")
    return replace(job, owner=old.job.owner, due=old.job.due) if old.job and old.job.owner else job


def without_quote(text: str, quote: str, fact: str, kept: Sequence[tuple[str, str]]) -> str:
    """Cut out the quote of a fact.

    `kept` holds the quote and the text of each fact that stays. Where such a quote overlaps this
    one, only the words that belong to `fact` alone are cut.
    """
    while match := find_quote(text, quote):
        cut = GAP
        if sharing := _overlapping(text, match, kept):
            own = [cue for cue in cues(fact) if cue not in cues(" ".join(sharing))]
            pattern = "|".join(_at_word_start(cue) + r"\w*" * (not is_unspaced(cue)) for cue in own)
            cut = re.sub(pattern, GAP, match[0], flags=re.IGNORECASE) if own else match[0]
        if cut == match[0]:
            break
        text = joined(text[: match.start()] + cut + text[match.end() :])
    return text


def without_clauses(
    text: str, wordings: Sequence[Wording], kept: Sequence[tuple[str, str]] = ()
) -> str:
    """Cut the clauses that repeat a fact, but not those on which a `kept` fact rests."""

    def cut(clause: re.Match[str]) -> str:
        repeats = any(wording.is_in(clause[0]) for wording in wordings)
        return _gap(clause[0]) if repeats and not _overlapping(text, clause, kept) else clause[0]

    return joined(_CLAUSE.sub(cut, text)) if any(w.is_in(text) for w in wordings) else text


def without_sentences(text: str, wordings: Sequence[Wording]) -> str:
    def cut(sentence: re.Match[str]) -> str:
        return _gap(sentence[0]) if any(w.is_in(sentence[0]) for w in wordings) else sentence[0]

    return joined(_SENTENCE.sub(cut, text)) if any(w.is_in(text) for w in wordings) else text


def without_reaction(reply: str, wordings: Sequence[Wording], rest: str) -> str:
    """Cut from a reply whatever may answer a fact, given the `rest` of the user's message."""
    others, count = Wording(rest), 0

    def cut(sentence: re.Match[str]) -> str:
        nonlocal count
        count += 1
        unexplained = count <= _OPENING_SENTENCES and not others.touches(sentence[0])
        reacts = unexplained or _touch(wordings, sentence[0])
        return _gap(sentence[0]) if reacts else sentence[0]

    return joined(_SENTENCE.sub(cut, reply))


def _overlapping(text: str, span: re.Match[str], kept: Sequence[tuple[str, str]]) -> list[str]:
    places = ((find_quote(text, quote), fact) for quote, fact in kept)
    return [f for at, f in places if at and at.start() < span.end() and span.start() < at.end()]


def _at_word_start(cue: str) -> str:
    whole = r"\b" * cue.isdigit()
    return r"\b" * (not is_unspaced(cue)) + re.escape(cue) + whole


def _gap(cut: str) -> str:
    return cut[: len(cut) - len(cut.lstrip())] + GAP
