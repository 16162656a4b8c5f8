"""The real Qdrant server, if there is one, and its errors."""

import os
from contextlib import contextmanager

import httpx
import pytest

QDRANT_URL = os.environ.get("QDRANT_URL")
needs_server = pytest.mark.skipif(not QDRANT_URL, reason="set QDRANT_URL to a Qdrant server")


def status(code):
    from qdrant_client.http.exceptions import UnexpectedResponse  # It takes a second to import.

    return UnexpectedResponse(code, "", b"injected", httpx.Headers())


class CountingClient:
    """A `client=` on local mode. `requests` names each call that would have gone to a server."""

    def __init__(self, client=None):
        from qdrant_client import QdrantClient

        self._client, self.requests = client or QdrantClient(":memory:"), []

    def __getattr__(self, name):
        found = getattr(self._client, name)
        if not callable(found):
            return found
        return lambda *args, **kwargs: self.requests.append(name) or found(*args, **kwargs)

    @contextmanager
    def counting(self):
        """Gives a list that holds the block's requests once it ends. Use `worker=False`."""
        start, made = len(self.requests), []
        yield made
        made += self.requests[start:]
