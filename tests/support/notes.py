"""Telling a store things, and reading back what it made of them."""

import os

from tests.support.agents import AL

PACIFIC = ("on Pacific time", "User is on Pacific time", "time zone")
EASTERN = ("moved to Eastern", "User is on Eastern time", "time zone")
UNRELATED = "Write a haiku about autumn"


def tell(store, *texts, **options):
    notes = [store.remember(AL, text, **options) for text in texts]
    assert store.flush(60)
    return notes


def facts(store):
    return {n.text: n for n in store.notes(AL) if n.kind == "fact" and not n.superseded_by}


def settled(store, *texts, **options):
    keys = [store.remember(AL, text, **options).key for text in texts]
    assert store.flush(60)
    return [store.get_note(AL, key) for key in keys]


def link_and_revise(shown):
    ids = [note["id"] for note in shown["older_notes"]]
    text = shown["new_note"]["text"]
    return {
        "keywords": text.split()[-1:],
        "tags": ["Pets"],
        "context": f"About: {text}",
        "links": ids,
        "revisions": [{"id": id_, "context": f"Seen again with: {text}"} for id_ in ids],
    }


def everything(store):
    notes = list(store.notes(AL))
    return repr([notes, [store.history(AL, n.key) for n in notes], store.search(())]).lower()


def on_disk(folder, word):
    """Reads only the blocks in use, since the files are sparse."""
    for file in (each for each in folder.rglob("*") if each.is_file()):
        with file.open("rb") as content:
            position, size = 0, file.stat().st_size
            while position < size:
                try:
                    start = os.lseek(content.fileno(), position, os.SEEK_DATA)
                except OSError:  # nothing but a hole is left
                    break
                position = os.lseek(content.fileno(), start, os.SEEK_HOLE)
                if word.encode() in os.pread(content.fileno(), position - start, start).lower():
                    return True
    return False
