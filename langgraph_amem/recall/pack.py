"""Filling the budget, by one rule.

Every note can be shown at several sizes, and each size keeps a share of the note's worth. The next
tokens always go where a note's odds, times what a larger size adds, are highest for each token.
"""

import bisect
import heapq
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..model.note import note_of
from ..model.record import Record
from . import block, quoting, tuning
from .excerpts import GAP, Excerpts, call_lines
from .result import Hit, Recall, Request
from .search import Candidate
from .truth import is_bare, stated_by, wish_of, wording

NONE, WHOLE = -1, len(tuning.WIDTHS)
_WIDTHS, _CALLS = (*tuning.WIDTHS, sys.maxsize), (*tuning.CALLS, sys.maxsize)
_MARK_CHARS = 30  # About what a label with its share of a heading costs, and so does a key.


class Size(NamedTuple):
    """How much of each half of a note is shown: a place in `tuning.WIDTHS`, `NONE` or `WHOLE`."""

    said: int
    reply: int = NONE
    summary: bool = False  # Whether the LLM's summary is shown.
    keyed: bool = True  # Whether a cut is marked with the key that leads to the rest.


class _Offer(NamedTuple):
    size: Size
    worth: float
    chars: int  # It is an estimate, so that only the sizes that are bought have to be cut.


def offers(candidate: Candidate, *, keyed: bool = True, broad: bool = False) -> list[_Offer]:
    """Return the sizes that a note has, each with its worth."""
    note, lean = candidate.record, candidate.lean
    said, reply, steps = len(note.text), len(note.reply or ""), note.steps
    answered = reply
    for step in steps:
        answered += len(step.tool) + len(step.arguments) + len(step.result)
    # "Yes, do that" and "Understood." say little, however cheap they are.
    of_reply = lean * min(1.0, answered / tuning.PASSAGE)
    of_said = (1 - of_reply) * min(1.0, len(note.text[:_MARK_CHARS].encode()) / _MARK_CHARS)
    if note.kind != "episode":  # Half a fact may be false, and a digest tells many things.
        worth = max(1.0, said / tuning.PASSAGE) if note.kind == "digest" else 1.0
        worth *= tuning.BROAD_DIGEST if broad and note.kind == "digest" else 1.0
        return [_Offer(Size(WHOLE, keyed=False), worth, said + _MARK_CHARS)]
    if not answered and said <= tuning.LINE:
        return [_Offer(Size(WHOLE, keyed=False), of_said, said + _MARK_CHARS)]
    messages = [(WHOLE, 1.0, said)]
    replies = [] if note.outcome and answered else [(NONE, 0.0, 0)]  # An outcome judges the reply.
    replies += [(WHOLE, 1.0, answered + _MARK_CHARS)] if answered else []
    for n, width in enumerate(tuning.WIDTHS):
        if width > max(said, answered):
            break
        # A cut runs over its width, since it keeps its frame and ends with a whole part.
        if (chars := width + tuning.LINE // 2) < said:
            messages.append((n, (tuning.GIST_KEPT if broad else tuning.SAID_KEPT)[n], chars))
        chars = min(reply, width + tuning.LINE) + min(len(steps), _CALLS[n]) * width + _MARK_CHARS
        if chars < answered:
            replies.append((n, (tuning.CALLS_KEPT if steps else tuning.REPLY_KEPT)[n], chars))
    # A short turn is always shown in its own words.
    summary = len(note.descriptors.summary) * (
        said + answered > tuning.PASSAGE and not note.outcome
    )
    of_gist = 0.0
    if (
        summary and note.descriptors.covers_reply
    ):  # It counts even if the query does not ask for it.
        of_gist = tuning.SUMMARY_GIST * min(1.0, answered / tuning.PASSAGE) * (1 + broad)
    halves = [(False, *message) for message in messages]
    if summary:
        halves += [(True, NONE, tuning.SUMMARY_KEPT, summary), (True, WHOLE, 1.0, said + summary)]
    sizes = [
        (
            Size(first, second, summed_up, keyed),
            of_said * kept + of_reply * also + of_gist * (summed_up or second == WHOLE),
            chars + more,
        )
        for summed_up, first, kept, chars in halves
        for second, also, more in replies
        if not (summed_up and second == WHOLE)
    ]
    return [
        _Offer(size, worth, chars + _MARK_CHARS * (1 + (keyed and _is_cut(note, size))))
        for size, worth, chars in sizes
    ]


def _is_cut(note: Record, size: Size) -> bool:
    """A reply of a line or two is not worth the key that would lead to it."""
    if size.reply == NONE:
        return size.said != WHOLE or bool(note.steps) or len(note.reply or "") > 2 * tuning.LINE
    return size.said != WHOLE or size.reply != WHOLE


def shown(candidate: Candidate, size: Size, excerpts: Excerpts, remarks: Sequence[str] = ()) -> str:
    """Return a note's lines at one size."""
    note, passages = candidate.record, candidate.passages
    if size.said == WHOLE and not (note.reply or note.steps or size.summary):
        return block.entry(note, note.text, remarks=remarks)
    text, reply, calls = "", None, []
    if size.said != NONE:
        text = excerpts.of(note.text, _WIDTHS[size.said], passages.text if passages else ())
    if size.reply != NONE:
        width = _WIDTHS[size.reply]
        reply = excerpts.of(
            note.reply or "", width, passages.reply if passages else (), answers=note.text
        )
        calls = call_lines(note.steps, excerpts, _CALLS[size.reply], width // 3)
    is_all = text == note.text and reply == (note.reply or "") and len(calls) == len(note.steps)
    cut = size.keyed and _is_cut(note, size) and not (is_all and GAP not in "".join(calls))
    summary = note.descriptors.summary if size.summary else ""
    return block.entry(note, text, calls, reply, summary=summary, remarks=remarks, cut=cut)


class _Entry(NamedTuple):
    candidate: Candidate
    offer: _Offer
    placed: block.Placed
    text: str
    tokens: int


class Packer:
    """Builds one block. A note goes in together with its corrections, or not at all."""

    def __init__(
        self,
        request: Request,
        excerpts: Excerpts,
        corrections: Callable[[Candidate], list[Candidate]],
    ) -> None:
        self._request, self._excerpts, self._corrections = request, excerpts, corrections
        self._today = block.today(request.now, request.max_tokens)
        self._used = request.count(block.OPENING + self._today + block.CLOSING)
        self._entries: dict[str, _Entry] = {}  # By stamp.
        self._wishes: dict[str, _Entry] = {}  # The turns that hold a wish, cut to its words.
        self._placed: list[block.Placed] = []  # In the order of the block.
        self._undo: list[list[tuple[dict[str, _Entry], str, _Entry | None]]] = []
        self._stated: set[tuple[str | None, str]] = set()
        self._mark_tokens: dict[str, int] = {"": 0}

    def add_standing(self, standing: list[Candidate]) -> None:
        """Add the notes in the order given, as far as their share of the budget goes."""
        limit = self._limit(int(tuning.STANDING_SHARE * self._request.max_tokens))
        for candidate in standing:
            note = candidate.record
            wish = wish_of(note, self._request.namespace) if note.kind == "episode" else ""
            if wish and (note.speaker, wording(wish)) not in self._stated:
                self._buy(candidate, _Offer(Size(WHOLE), 1.0, 0), limit, wish)
            is_repeat = note.kind == "fact" and (note.speaker, wording(note.text)) in self._stated
            if (note.kind != "episode" or note.pinned) and not is_repeat:
                sizes = sorted(offers(candidate), key=lambda offer: -offer.worth)
                any(self._buy(candidate, offer, limit) for offer in sizes)

    def fill(
        self, candidates: list[Candidate], tokens: int, price: float = 0.0, *, broad: bool = False
    ) -> None:
        """Spend up to `tokens`, on sizes that add at least `price` for each character."""
        limit, misses = self._limit(tokens), 0
        likely = tuning.LIKELY * sum(candidate.score for candidate in candidates)
        left: dict[int, list[_Offer]] = {}
        # Most notes are never bought, so at first each bids by its length alone.
        heap: list[tuple[float, int, _Offer | None]] = [
            (
                -c.score / (min(len(c.record.text), tuning.LINE + tuning.LINE // 2) + _MARK_CHARS),
                n,
                None,
            )
            for n, c in enumerate(candidates)
        ]
        heapq.heapify(heap)

        def bid(n: int) -> None:
            """Queue the larger size that adds most for each character."""
            held = self._entries.get(candidates[n].record.stamp)
            worth = held.offer.worth if held else 0.0
            chars = min(held.offer.chars, len(held.text)) if held else 0
            if not held and candidates[n].record.stamp in self._wishes:  # Its words are shown.
                worth = max((o.worth for o in left[n] if o.size.reply == NONE), default=0.0)
            gains = [
                ((offer.worth - worth) / max(1, offer.chars - chars), offer)
                for offer in left[n]
                if offer.worth > worth
            ]
            if gains and (value := (best := max(gains))[0] * candidates[n].score) >= price:
                heapq.heappush(heap, (-value, n, best[1]))

        while heap and (misses < tuning.MAX_MISSES or not self._entries):
            _, n, offer = heapq.heappop(heap)
            if offer is None:
                keyed = candidates[n].score >= min(1.0, likely)
                left[n] = offers(candidates[n], keyed=keyed, broad=broad)
            elif self._buy(candidates[n], offer, limit):
                left[n] = [other for other in left[n] if other.worth > offer.worth]
            else:
                left[n] = [other for other in left[n] if other.chars < offer.chars]
                if not (left[n] or self._entries) and offer.size.keyed:
                    left[n] = offers(candidates[n], keyed=False)  # Words matter more than a key.
                is_new = candidates[n].record.stamp not in self._entries
                misses += tuning.MAX_MISSES if limit - self._used < _MARK_CHARS / 3 else is_new
            if left[n]:
                bid(n)
        for entry in sorted(self._entries.values(), key=lambda each: -each.candidate.score):
            if not (size := entry.offer.size).keyed and _is_cut(entry.placed.note, size):
                with_key = entry.offer._replace(size=size._replace(keyed=True))
                if not self._buy(entry.candidate, with_key, limit):
                    break

    def result(self) -> Recall:
        # A counter need not add up over lines, so the count of the whole block has the last word.
        while self._undo:
            entries = [*self._wishes.values(), *self._entries.values()]
            for entry in entries:
                entry.placed.text = entry.text
            text = block.render((entry.placed for entry in entries), self._today)
            if (tokens := self._request.count(text)) <= self._request.max_tokens:
                chosen = (entry.candidate for entry in (self._wishes | self._entries).values())
                hits = (
                    Hit(note=note_of(c.record), score=c.score, reason=c.reason, via=c.via)
                    for c in sorted(chosen, key=lambda candidate: -candidate.score)
                )
                return Recall(text=text, tokens=tokens, hits=tuple(hits))
            for held, stamp, old in self._undo.pop():
                if old:
                    held[stamp] = old
                else:
                    del held[stamp]
        return Recall()

    def _limit(self, tokens: int) -> int:
        """The first heading is not charged to a share of the budget."""
        heading = 0 if self._placed else self._request.count(block.DATA)
        return min(self._request.max_tokens, self._used + heading + tokens)

    def _buy(self, candidate: Candidate, offer: _Offer, limit: int, wish: str = "") -> bool:
        """Show a note at this size, with its corrections. Return False if that does not fit."""
        held, note = self._wishes if wish else self._entries, candidate.record
        old = held.get(note.stamp)
        if not old and self._is_stated(note, offer):
            return True
        # No counter gives a token to more than some dozens of characters.
        if offer.chars - (old.offer.chars if old else 0) > 2 * _MARK_CHARS * (limit - self._used):
            return False
        new = [(held, self._entry(old.candidate if old else candidate, offer, wish, old))]
        for later in () if old else self._corrections(candidate):
            if later.record.stamp not in {*self._entries, *(e.placed.note.stamp for _, e in new)}:
                sizes = (each for each in offers(later) if each.size.said != NONE)
                words = max(sizes, key=lambda each: (each.chars < 2 * tuning.PASSAGE, each.worth))
                new.append((self._entries, self._entry(later, words, "", None)))
        placed, cost = self._placed.copy(), sum(entry.tokens for _, entry in new)
        cost += -old.tokens if old else sum(self._insert(placed, each.placed) for _, each in new)
        if self._used + cost > limit:
            return False
        self._used, self._placed = self._used + cost, placed
        self._undo.append([])
        for entries, entry in new:
            added = entry.placed.note
            self._undo[-1].append((entries, added.stamp, entries.get(added.stamp)))
            entries[added.stamp] = entry
            entry.placed.lacks_reply = bool(added.reply) and entry.offer.size.reply == NONE
            entry.placed.lacks_reply &= not entry.text.endswith("]\n")
            if added.kind == "fact":
                self._stated |= stated_by(added)
        if wish:
            self._stated.add((note.speaker, wording(wish)))
        return True

    def _entry(self, candidate: Candidate, offer: _Offer, wish: str, old: _Entry | None) -> _Entry:
        note, request = candidate.record, self._request
        remarks = ["one of many alike"] if candidate.is_routine else []
        if note.namespace != request.namespace:
            remarks.append(f"shared in {quoting.literal(note.namespace[-1])}")
        text = (
            block.entry(note, wish)
            if wish
            else shown(candidate, offer.size, self._excerpts, remarks)
        )
        is_wish = bool(wish or (note.kind == "fact" and wish_of(note, request.namespace)))
        placed = (
            old.placed
            if old
            else block.Placed(
                note, request.now.tzinfo, is_wish=is_wish, is_last=candidate.reason == "recent"
            )
        )
        return _Entry(candidate, offer, placed, text, request.count(text))

    def _insert(self, placed: list[block.Placed], new: block.Placed) -> int:
        """Put an entry in its place, and return what that adds in headings and marks."""
        at = bisect.bisect(placed, new.order, key=lambda each: each.order)
        before = placed[at - 1] if at else None
        cost = self._between(before, new)
        if at < len(placed):
            cost += self._between(new, placed[at]) - self._between(before, placed[at])
        placed.insert(at, new)
        return cost

    def _between(self, before: block.Placed | None, after: block.Placed) -> int:
        mark = block.between(before, after)
        if mark not in self._mark_tokens:
            self._mark_tokens[mark] = self._request.count(mark)
        return self._mark_tokens[mark]

    def _is_stated(self, note: Record, offer: _Offer) -> bool:
        """Whether a fact or a wish in the block already says all that this size would."""
        if not self._stated or note.kind == "fact":
            return False
        is_said = (note.speaker, wording(note.text)) in self._stated
        return is_said and (is_bare(note) or (offer.size.reply == NONE and not note.pinned))
