"""Making one write of a store fail."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from langgraph_amem import BackendError
from langgraph_amem.store.amem_store import internals_of


@contextmanager
def fail_at(store, number, *, for_good=False):
    """The write with this number fails. With `for_good` all later ones do too, as in a crash."""
    backend, writes = internals_of(store).reader.backend, itertools.count()
    failure = SimpleNamespace(happened=False)

    def failing(write):
        def attempt(*args, **kwargs):
            if next(writes) == number or (for_good and failure.happened):
                failure.happened = True
                raise BackendError("The disk is gone.")
            return write(*args, **kwargs)

        return attempt

    with mock.patch.multiple(backend, swap=failing(backend.swap), delete=failing(backend.delete)):
        yield failure
