"""The work on a new note that needs no LLM. Every step can be replayed after a crash."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ..facts.corrections import contest
from ..model import clock
from ..model.record import Descriptors, Edit, Record, Ref
from ..provenance.erasure import Eraser
from ..provenance.revisions import with_edit
from ..storage.records import Records
from ..storage.workspace import Workspace
from . import construct, link


def index_notes(
    records: Records, eraser: Eraser, notes: Sequence[Record], consults: Callable[[Record], bool]
) -> None:
    """Give notes of one namespace their keywords, passages and first links.

    If a note `consults` an LLM, that will choose its links, so it gets none by similarity.
    """
    namespace, workspace = notes[0].namespace, Workspace(records)
    deepenings = [(note.ref, _deepened) for note in notes]
    unaided = {note.ref for note in notes if not (consults(note) or note.supports)}
    horizon = link.horizon(records, notes[0]) if unaided else ()
    if unaided:  # A search finds only what is stored.
        records.update_many(namespace, deepenings)
    else:
        workspace.prepare([edit(note) for note, (_, edit) in zip(notes, deepenings, strict=True)])

    def index(view: Records) -> set[Ref]:
        involved: set[Ref] = set()
        deepened = view.follow(namespace, (note.ref for note in notes))
        if not unaided:
            view.update_many(namespace, deepenings)
        # For a note that was erased, no job would be left to mend a crash in these steps.
        for note in filter(None, (deepened.get(note.ref) for note in notes)):
            involved |= _contest_stated(view, note)
            links = link.thread_links(view, note)
            links += link.similarity_links(view, note, horizon) if note.ref in unaided else []
            involved.update(link.connect(view, note, links))
            involved.update(ref for each in note.supports for ref in (each.episode, *each.context))
        return involved

    with eraser.gate.hold(namespace):
        involved = workspace.run(index)
        eraser.recheck(namespace, involved - workspace.commit())


def _deepened(note: Record) -> Record:
    """The keywords are those of the stored text, which an erasure may have changed just now."""
    edit = Edit("indexed", clock.now(), descriptors=Descriptors(construct.keywords(note.text)))
    # The write marks it as unembedded again if it cannot make every vector.
    return with_edit(replace(note, deep=True, unembedded=False), edit)


def settle_stated(records: Records, eraser: Eraser, fact: Record) -> None:
    eraser.recheck(fact.namespace, _contest_stated(records, fact))


def _contest_stated(records: Records, fact: Record) -> set[Ref]:
    """Apply `remember(supersedes=...)`, or a user's edit, which overrules even a stated fact."""
    if not (fact.job and fact.job.supersedes):
        return set()
    return contest(records, fact, fact.job.supersedes, fact.ref, wins=fact.by_user)


def link_by_similarity(records: Records, eraser: Eraser, note: Record) -> None:
    """Link a note for which no LLM could be had."""
    with eraser.gate.hold(note.namespace):
        links = link.similarity_links(records, note, link.horizon(records, note))
        eraser.recheck(note.namespace, link.connect(records, note, links))
