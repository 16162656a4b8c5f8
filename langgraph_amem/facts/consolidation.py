"""Merging duplicate facts and near-identical tags, as revisions that can be undone."""

import re
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from ..model import clock
from ..model.record import Edit, Namespace, Record, Ref, new_stamp
from ..provenance.erasure import Eraser
from ..provenance.revisions import with_edit
from ..provenance.walls import Walls
from ..storage.backend import Where
from ..storage.reader import NOTE_KINDS
from ..storage.records import Records
from ..text.english import FILLERS, ROLES
from ..text.words import stems, words
from .corrections import authority, same_speaker, supersede

_ID_PREFIX = "consolidation-"


@dataclass(frozen=True, slots=True, kw_only=True)
class Consolidation:
    """What `consolidate` did. `rollback(namespace, caused_by=id)` undoes it."""

    id: str
    merged_facts: int
    retagged_notes: int


def cause_named(name: str) -> Ref | None:
    return Ref(name, name.removeprefix(_ID_PREFIX)) if name.startswith(_ID_PREFIX) else None


def tag_form(tag: str) -> tuple[str, frozenset[int]]:
    """Equal for tags that differ only in case, separators or a plural.

    Both the letters and the stemmer must agree. The letters alone would merge "party" with "part"
    and "news" with "new", and the stemmer alone "university" with "universe".
    """
    joined = re.sub(r"[\s_-]", "", tag.casefold())
    return re.sub(r"(?<=\w{3})(?:ies|ie|y|(?<!s)s)$", "", joined), stems(joined)


def consolidate(records: Records, eraser: Eraser, namespace: Namespace) -> Consolidation:
    stamp = new_stamp()
    cause = Ref(_ID_PREFIX + stamp, stamp)
    with eraser.gate.hold(namespace):
        notes = list(records.scan(Where(namespace, kinds=NOTE_KINDS)))
        rooms = Walls(notes).split(notes)
        merges = [merge for room in rooms for merge in _duplicates(room)]
        for duplicate, keeper in merges:
            supersede(records, duplicate, Edit("merged", clock.now(), 0, cause, winner=keeper.ref))
        eraser.recheck(namespace, [keeper.ref for _, keeper in merges])
        retagged = sum(_merge_tags(records, namespace, room, cause) for room in rooms)
    return Consolidation(id=cause.key, merged_facts=len(merges), retagged_notes=retagged)


def _duplicates(notes: list[Record]) -> list[tuple[Record, Record]]:
    """Each duplicate with the fact to keep, which is the one that is shown most readily.

    Only the same words in the same order count, because one small word can reverse a meaning.
    """
    facts = [note for note in notes if note.kind == "fact" and not note.superseded_by]
    facts.sort(key=lambda fact: (fact.pinned, fact.standing, authority(fact)), reverse=True)
    keepers: dict[object, list[Record]] = {}
    merges = []
    for fact in facts:
        said = tuple(word for word in words(fact.text) if word not in FILLERS)
        said = said[1:] if said and said[0] in ROLES else said
        alike = keepers.setdefault((said or fact.text, fact.valid_until), [])
        if keeper := next((other for other in alike if same_speaker(fact, other)), None):
            merges.append((fact, keeper))
        else:
            alike.append(fact)
    return merges


def _merge_tags(records: Records, namespace: Namespace, notes: list[Record], cause: Ref) -> int:
    counts = Counter(tag for note in notes for tag in note.descriptors.tags)
    usual = {tag_form(tag): tag for tag, _ in reversed(counts.most_common())}

    def retag(note: Record) -> Record:
        old = note.descriptors
        tags = tuple(dict.fromkeys(usual.get(tag_form(tag), tag) for tag in old.tags))
        if note.description is None or tags == old.tags:
            return note
        # A copy of the revision in force, so that it is erased with the same notes.
        edit = replace(note.description, change="retagged", at=clock.now(), cause=cause)
        return with_edit(note, replace(edit, descriptors=replace(old, tags=tags)))

    changed = [(note.ref, retag) for note in notes if retag(note) is not note]
    return sum(map(bool, records.update_many(namespace, changed)))
