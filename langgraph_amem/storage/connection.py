"""Calls to `qdrant-client`, with retries and with errors that hold no secret."""

import re
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from urllib.parse import urlsplit

import grpc
from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse
from qdrant_client.local.qdrant_local import QdrantLocal

from ..errors import BackendError, StoreFormatError

OLDEST_SERVER = (1, 19)  # the first to scope IDF by a filter
RETRY_PAUSES = (0.05, 0.25, 1.0)
_TIMEOUT_SECONDS = 15
_TRANSIENT_STATUS = {408, 429, 500, 502, 503, 504}
_TRANSIENT_GRPC = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "INTERNAL"}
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
        self._secret = api_key or getattr(client, "init_options", {}).get("api_key")
        self.is_local = isinstance(getattr(client, "_client", None), QdrantLocal)
        self._lock: AbstractContextManager[object] = (
            _local_locks.setdefault(client, threading.Lock()) if self.is_local else nullcontext()
        )

    def check_version(self) -> None:
        version = self.call("info").version
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_SERVER:
            raise StoreFormatError(
                f"The Qdrant server at {self.place} is version {version}. Upgrade it to "
                f"{OLDEST_SERVER[0]}.{OLDEST_SERVER[1]} or later."
            )

    def call(self, method: str, **arguments: Any) -> Any:
        return self._retrying(lambda _: getattr(self._client, method)(**arguments))

    def write(self, method: str, **arguments: Any) -> None:
        """Conditions hold only if all replicas apply writes in one order, set by a leader."""

        def attempt(retry: int) -> None:
            # "Strong" needs the shard's permanent leader; "medium" elects another if it is down.
            ordering = models.WriteOrdering.MEDIUM if retry else models.WriteOrdering.STRONG
            results = getattr(self._client, method)(**arguments, wait=True, ordering=ordering)
            for result in results if isinstance(results, list) else [results]:
                if result.status == models.UpdateStatus.WAIT_TIMEOUT:
                    raise TimeoutError("the write was not applied in time")

        self._retrying(attempt)

    def _retrying(self, attempt: Callable[[int], Any]) -> Any:
        retry = 0
        while True:
            try:
                with self._lock:
                    return attempt(retry)
            except _FAILURES as error:
                if retry == len(RETRY_PAUSES) or not _is_transient(error):
                    # No chaining: the original's text has not been cleared of the key.
                    raise BackendError(self._describe(error)) from None
            time.sleep(RETRY_PAUSES[retry])
            retry += 1

    def _describe(self, error: Exception) -> str:
        cause, advice = str(error), "Check that it is running and reachable."
        if isinstance(error, UnexpectedResponse):
            cause = f"HTTP {error.status_code} {error.content.decode(errors='replace')}"
            advice = "Check api_key." if error.status_code in (401, 403) else ""
        if self._secret:
            cause = cause.replace(self._secret, "***")
        return f"Qdrant at {self.place} failed: {cause[:400]}. {advice}".strip()

    def close(self) -> None:
        if self._owned:
            self._client.close()


def _is_transient(error: Exception) -> bool:
    if isinstance(error, UnexpectedResponse):
        return error.status_code in _TRANSIENT_STATUS
    if isinstance(error, grpc.RpcError):
        return error.code().name in _TRANSIENT_GRPC
    return True


def _without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
