"""Calls to `qdrant-client`, with retries, within the deadline, and with no secret in an error."""

import re
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import grpc
import tenacity
from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from .. import calls
from ..model.errors import BackendError, NoRoomError, StoreFormatError

OLDEST_SERVER = (1, 19)  # It is the first that scopes IDF by a filter.
RETRY_PAUSES = (0.05, 0.25, 1.0)
# A server that answers is up: its cluster needs some seconds to replace a node, or it is busy.
BUSY_PAUSES = (*RETRY_PAUSES, 2.0, 4.0, 8.0)
_TIMEOUT_SECONDS = 15
_RETRY_WINDOW_SECONDS = 25  # A server that hangs costs two timeouts, not one for each pause.
_NO_POINT = "00000000-0000-0000-0000-000000000000"
_ADVICE = {
    401: "Check api_key.",
    403: "Check api_key, and that it covers this collection and this operation.",
    404: "If the store was reindexed or deleted, open it again.",
    507: "Erase something, or raise its quota.",
}
_TRANSIENT_STATUS = {408, 429, 500, 502, 503, 504}
_GRPC_PAUSES = {
    **dict.fromkeys(("UNAVAILABLE", "DEADLINE_EXCEEDED"), RETRY_PAUSES),
    **dict.fromkeys(("RESOURCE_EXHAUSTED", "INTERNAL"), BUSY_PAUSES),
}
_GRPC_OVER_QUOTA = "qdrant-insufficient-storage"  # A rate limit has the same status code.
_FAILURES = (
    ResponseHandlingException,
    UnexpectedResponse,
    ResourceExhaustedResponse,
    grpc.RpcError,
    ConnectionError,
    TimeoutError,
)
# Local mode is not thread-safe, and several stores may share one client.
_local_locks: weakref.WeakKeyDictionary[QdrantClient, threading.Lock] = weakref.WeakKeyDictionary()


class ForbiddenError(BackendError):
    """The key does not allow this request."""


class _Failure(NamedTuple):
    """It stands in for the client's error, which may quote the key and so is never chained."""

    message: str
    pauses: tuple[float, ...]  # One comes before each retry that the failure deserves.
    kind: type[BackendError]


class _OutageError(Exception):
    """The server failed in a way that may pass, and no retry is left."""


class Connection:
    def __init__(self, client: QdrantClient | None, url: str | None, api_key: str | None) -> None:
        self._owned = client is None
        self.place = "the given client" if url is None else _without_credentials(url)
        if client is None:
            if api_key and not re.fullmatch(r"[!-~]+( +[!-~]+)*", api_key):
                # The HTTP library would quote it in its own error.
                raise ValueError("api_key has a line break, an outer space or a non-ASCII letter.")
            client = QdrantClient(
                url=url, api_key=api_key, timeout=_TIMEOUT_SECONDS, check_compatibility=False
            )
        if type(client).__name__ == "AsyncQdrantClient":
            raise TypeError("client= takes a sync QdrantClient; it serves the async methods too.")
        self._client = client
        options = getattr(client, "init_options", {})
        self._secret = api_key or options.get("api_key")
        self.is_local = options.get("location") == ":memory:" or options.get("path") is not None
        self._lock: AbstractContextManager[object] = (
            _local_locks.setdefault(client, threading.Lock()) if self.is_local else nullcontext()
        )
        self.collection = ""  # Probes go to this one.
        # A cluster that has lost its majority may still serve reads, so each kind has a breaker.
        self._reads = self._breaker(lambda: self._client.retrieve(self.collection, [_NO_POINT]))
        self._writes = self._breaker(
            lambda: self._write(
                "delete", collection_name=self.collection, points_selector=[_NO_POINT]
            )
        )

    def check_version(self) -> None:
        version = self.call("info").version
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_SERVER:
            raise StoreFormatError(
                f"The Qdrant server at {self.place} is version {version}. Upgrade it to "
                f"{OLDEST_SERVER[0]}.{OLDEST_SERVER[1]} or later."
            )

    def call(self, method: str, **arguments: Any) -> Any:
        return self._in_time(self._reads, lambda: getattr(self._client, method)(**arguments))

    def write(self, method: str, **arguments: Any) -> None:
        self._in_time(self._writes, lambda: self._write(method, **arguments))

    def _write(self, method: str, **arguments: Any) -> None:
        # Conditions hold only if all replicas apply writes in one order, which a leader sets. With
        # "medium" the highest live replica leads. "Strong" insists on the highest even when it is
        # down, and a mix of the two would have two leaders while that one recovers.
        ordering = models.WriteOrdering.MEDIUM
        results = getattr(self._client, method)(**arguments, wait=True, ordering=ordering)
        for result in results if isinstance(results, list) else [results]:
            if result.status == models.UpdateStatus.WAIT_TIMEOUT:
                raise TimeoutError("the write was not applied in time")

    def _in_time(self, breaker: calls.Breaker, request: Callable[[], Any]) -> Any:
        """A call with no deadline, and one that opens the store, waits out all its retries."""
        seconds = calls.remaining() if self.collection else None
        try:
            if seconds is None:
                return self._retrying(request, _RETRY_WINDOW_SECONDS)
            window = min(seconds, _RETRY_WINDOW_SECONDS)
            return breaker.call(lambda: self._retrying(request, window), seconds)
        except calls.UnavailableError as error:
            message = f"Qdrant at {self.place} failed: {error}."
        except _OutageError as error:
            message = str(error)
        raise BackendError(message)

    def _retrying(self, request: Callable[[], Any], seconds: float) -> Any:
        def pauses(state: tenacity.RetryCallState) -> tuple[float, ...]:
            """Those that are still to come."""
            result = state.outcome.result() if state.outcome else None
            return result.pauses[state.attempt_number - 1 :] if isinstance(result, _Failure) else ()

        result = tenacity.Retrying(
            retry=lambda state: bool(pauses(state)),
            wait=lambda state: pauses(state)[0],
            stop=tenacity.stop_before_delay(seconds),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(self._attempt, request)
        if not isinstance(result, _Failure):
            return result
        if result.pauses:
            raise _OutageError(result.message)
        raise result.kind(result.message)

    def _attempt(self, request: Callable[[], Any]) -> Any:
        try:
            with self._lock:
                return request()
        except _FAILURES as error:
            kind = _kind(error)
            return _Failure(
                self._describe(error), () if kind is NoRoomError else _pauses(error), kind
            )

    def _breaker(self, request: Callable[[], object]) -> calls.Breaker:
        def probe() -> None:
            if isinstance(result := self._attempt(request), _Failure) and result.pauses:
                raise _OutageError(result.message)

        return calls.Breaker(
            "qdrant", probe, is_outage=lambda error: isinstance(error, _OutageError)
        )

    def _describe(self, error: Exception) -> str:
        cause, advice = str(error), "Check that it is running and reachable."
        if isinstance(error, UnexpectedResponse):
            cause = f"HTTP {error.status_code} {error.content.decode(errors='replace')}"
            advice = _ADVICE.get(error.status_code or 0, "")
        elif isinstance(error, ResourceExhaustedResponse):
            cause, advice = f"HTTP 429 {error}", "Raise its rate limit, or send less."
        if self._secret:
            cause = cause.replace(self._secret, "***")
        return f"Qdrant at {self.place} failed: {cause[:400]}. {advice}".strip()

    def close(self) -> None:
        self._reads.close()
        self._writes.close()
        if self._owned:
            self._client.close()


def _pauses(error: Exception) -> tuple[float, ...]:
    """The pause before each retry that this failure deserves."""
    if isinstance(error, UnexpectedResponse):
        return BUSY_PAUSES if error.status_code in _TRANSIENT_STATUS else ()
    if isinstance(error, grpc.RpcError):
        return _GRPC_PAUSES.get(error.code().name, ())
    return BUSY_PAUSES if isinstance(error, ResourceExhaustedResponse) else RETRY_PAUSES


def _kind(error: Exception) -> type[BackendError]:
    if isinstance(error, grpc.RpcError):
        if any(key == _GRPC_OVER_QUOTA for key, _ in error.trailing_metadata() or ()):
            return NoRoomError
        return ForbiddenError if error.code().name == "PERMISSION_DENIED" else BackendError
    status = error.status_code if isinstance(error, UnexpectedResponse) else None
    return ForbiddenError if status == 403 else NoRoomError if status == 507 else BackendError


def _without_credentials(url: str) -> str:
    return re.sub(r"^(\w+://)?.*@", r"\1", url).partition("?")[0]
