"""The real Qdrant server, if there is one, and its errors."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

QDRANT_URL = os.environ.get("QDRANT_URL")
needs_server = pytest.mark.skipif(not QDRANT_URL, reason="set QDRANT_URL to a Qdrant server")
QDRANT_BINARY = os.environ.get("QDRANT_BINARY")
needs_binary = pytest.mark.skipif(not QDRANT_BINARY, reason="set QDRANT_BINARY to its executable")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def running_qdrant(folder, *arguments, **settings):
    """Runs QDRANT_BINARY on loopback, and gives its URL and its process."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    settings |= {"SERVICE__HOST": "127.0.0.1", "SERVICE__HTTP_PORT": port, "SERVICE__GRPC_PORT": 0}
    settings |= {"TELEMETRY_DISABLED": "true"}
    environment = {f"QDRANT__{name}": str(value) for name, value in settings.items()}
    folder.mkdir(exist_ok=True)
    with subprocess.Popen(
        [QDRANT_BINARY, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    ) as process:
        try:
            while not _is_ready(url):
                assert process.poll() is None, "Qdrant did not start"
                time.sleep(0.1)
            yield url, process
        finally:
            process.kill()


def _is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/readyz").is_success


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
