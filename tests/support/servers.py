"""The real Qdrant server, if there is one, and its errors."""

import os

import httpx
import pytest

QDRANT_URL = os.environ.get("QDRANT_URL")
needs_server = pytest.mark.skipif(not QDRANT_URL, reason="set QDRANT_URL to a Qdrant server")


def status(code):
    from qdrant_client.http.exceptions import UnexpectedResponse  # It takes a second to import.

    return UnexpectedResponse(code, "", b"injected", httpx.Headers())
