"""What can go wrong with a store. Bad arguments raise `ValueError` or `TypeError` instead.

AMemError
├── BackendError            the disk or the server failed; the same call may work later
├── EmbedderMismatchError   the store was built with another embedder
├── StoreFormatError        not a store, damaged, too new, or on too old a server
└── StoreLockedError        another process has the folder open
"""


class AMemError(Exception):
    """Base of this package's errors."""


class BackendError(AMemError):
    """The disk or the Qdrant server could not serve a request."""


class EmbedderDownError(BackendError):
    """The embedder raised an error or did not answer in time. Callers see a `BackendError`."""


class NoRoomError(BackendError):
    """The disk is nearly full, or the server is over its quota. Callers see a `BackendError`."""


class EmbedderMismatchError(AMemError):
    """The store's vectors came from another embedder."""


class StoreFormatError(AMemError):
    """What is at the location cannot be opened as a store. It was left untouched."""


class StoreMissingError(StoreFormatError):
    """Nothing is at the location. Internal: callers see a `StoreFormatError`."""


class StoreLockedError(AMemError):
    """Another process has the folder open."""


class ForkedError(AMemError):
    """The store was opened before a fork, and cannot be reopened. Callers see an `AMemError`."""


def closed_error() -> AMemError:
    return AMemError("The store is closed. Open it again with AMemStore(...).")
