"""What the tests of the inspector's server and of its page share."""

from datetime import UTC, datetime

from msgspec.structs import replace

from langgraph_amem import user_namespace
from langgraph_amem.storage.records import RecordUpdate
from langgraph_amem.store.amem_store import internals_of

AL = user_namespace("al@example.com")
NS = ".".join(AL)
MAY = datetime(2025, 5, 1, 9, tzinfo=UTC)


def rewrite(store, key, **fields):
    """Sets a stored note's fields, as the worker would, and returns the note's reference."""
    internals = internals_of(store)
    note = internals.reader.get(AL, key)
    internals.restore([RecordUpdate(AL, key, lambda stored: replace(stored, **fields))])
    return note.ref
