"""A local, read-only web page that shows what a store remembers, and its HTTP server."""

import html
import json
import sys
import threading
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from socketserver import TCPServer
from typing import Any, NamedTuple, Self

from ..model.errors import AMemError, EmbedderMismatchError
from ..store.amem_store import AMemStore, internals_of
from .api import ROUTES, Params, Refusal

_ADDRESS = "127.0.0.1"
_LOCAL_NAMES = (_ADDRESS, "localhost")
_MAX_PORT = 65_535
_POLL_SECONDS = 0.05  # close() may wait this long for the accepting thread.
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# These are not taken from `mimetypes`, as the Windows registry can call a script text/plain.
_MEDIA_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "mjs": "text/javascript",
    "svg": "image/svg+xml",
}
# The script shows the link. It loads only under a host name that the inspector answers to.
_ERROR_PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Memory inspector</title>
<link rel="icon" href="/icon.svg">
<link rel="stylesheet" href="/base.css">
<script type="module" src="/refused.js"></script>
<main class="page-message">
  <h1>Memory inspector</h1>
  <p>{message}</p>
  <a id="open" class="control" hidden>Open the inspector</a>
</main>
</html>
"""


class Inspector:
    """A running inspector, as `serve_inspector` returns it. It is a context manager.

    Attributes:
        url: The address to open in a browser, such as `http://127.0.0.1:8123/`.
    """

    def __init__(self, server: "_Server") -> None:
        self.url = f"http://{_ADDRESS}:{server.server_address[1]}/"
        self._server = server
        threading.Thread(
            target=server.serve_forever, args=(_POLL_SECONDS,), name="amem-inspector", daemon=True
        ).start()

    def close(self) -> None:
        """Stop serving and free the port. The store stays open."""
        self._server.closed = True
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Inspector({self.url!r})"


def serve_inspector(store: AMemStore, *, port: int = 0) -> Inspector:
    """Serve a read-only page about `store` on 127.0.0.1, from a daemon thread.

    The page has no login: any program on this machine can read the notes while it runs.

    Args:
        store: The open store to show.
        port: The port to listen on. The default, 0, takes any free one.

    Raises:
        AMemError: The port is in use.

    Example:
        ```python
        with serve_inspector(store) as inspector:
            input(f"Open {inspector.url}, and press Enter to stop.")
        ```
    """
    if not isinstance(store, AMemStore):
        raise TypeError(f"The inspector needs an AMemStore, not {type(store).__name__}.")
    if isinstance(port, bool) or not isinstance(port, int) or not 0 <= port <= _MAX_PORT:
        raise ValueError(f"port must be a whole number from 0 to {_MAX_PORT}, not {port!r:.80}.")
    files = _static_files()
    try:
        return Inspector(_Server(store, files, port))
    except OSError as error:
        raise AMemError(
            f"The inspector cannot listen on {_ADDRESS}:{port}: {error.strerror}. "
            "Choose another port, or 0 for any free one."
        ) from error


class _Reply(NamedTuple):
    status: int
    media_type: str
    body: bytes


class _Server(ThreadingHTTPServer):
    allow_reuse_address = sys.platform != "win32"  # On Windows it would share a busy port.
    request_queue_size = 64  # The page asks for all its modules at once.

    def __init__(self, store: AMemStore, files: dict[str, _Reply], port: int) -> None:
        self.store, self.files, self.closed = store, files, False
        super().__init__((_ADDRESS, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # This skips HTTPServer's DNS look-up.

    def handle_error(self, request: Any, client_address: Any) -> None:
        # The page hangs up on a request whose answer it no longer wants.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30  # Browsers open spare connections and leave them idle.

    def do_GET(self) -> None:
        try:
            reply = self._answer()
        except Refusal as refusal:
            reply = self._failure(refusal.status, str(refusal))
        except EmbedderMismatchError:
            reply = self._failure(HTTPStatus.SERVICE_UNAVAILABLE, _embedder_help(self.server.store))
        except AMemError as error:
            reply = self._failure(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except Exception as error:
            message = f"{type(error).__name__} in the server. Its standard error has the details."
            self._send(self._failure(HTTPStatus.INTERNAL_SERVER_ERROR, message))
            raise
        self._send(reply)

    do_HEAD = do_GET

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Replaces the base class's refusals, which would echo the request as HTML."""
        if code == HTTPStatus.NOT_IMPLEMENTED:
            self._send(_error(HTTPStatus.METHOD_NOT_ALLOWED, "The inspector is read-only."))
        else:
            self._send(_error(code, f"{HTTPStatus(code).phrase}."))

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing is logged: request lines hold user ids and queries."""

    def _answer(self) -> _Reply:
        _check_caller(self.headers)
        if self.server.closed:  # A connection can outlive the listening socket.
            raise Refusal("The inspector is closed.", HTTPStatus.SERVICE_UNAVAILABLE)
        path, _, query = self.path.partition("?")
        if route := ROUTES.get(path):
            return _json(HTTPStatus.OK, route(self.server.store, Params(query)))
        if file := self.server.files.get("/index.html" if path == "/" else path):
            return file
        raise Refusal("There is no such page.", HTTPStatus.NOT_FOUND)

    def _failure(self, status: int, message: str) -> _Reply:
        """A page for a person who followed a link, and JSON for a script."""
        if "text/html" not in self.headers.get("Accept", ""):
            return _error(status, message)
        return _Reply(
            status, "text/html", _ERROR_PAGE.format(message=html.escape(message)).encode()
        )

    def _send(self, reply: _Reply) -> None:
        self.send_response(reply.status)
        self.send_header("Allow", "GET, HEAD")
        self.send_header("Content-Type", f"{reply.media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(reply.body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)


def _check_caller(headers: Message) -> None:
    """Keep out other sites' pages, even one whose name now resolves to loopback."""
    hosts = headers.get_all("Host", [])
    name, _, port = hosts[0].lower().partition(":") if len(hosts) == 1 else ("", "", "")
    # Any port passes, as an SSH tunnel may change it.
    if name not in _LOCAL_NAMES or (port and not port.isdecimal()):
        raise Refusal("Open the inspector as 127.0.0.1 or localhost.", HTTPStatus.FORBIDDEN)
    same_origin = headers.get("Origin") in (None, f"http://{hosts[0]}")
    if not same_origin or headers.get("Sec-Fetch-Site") not in (None, "none", "same-origin"):
        raise Refusal(
            "This request came from another site. The inspector shows users' memories, so it "
            "opens only when you ask for it yourself.",
            HTTPStatus.FORBIDDEN,
        )


def _embedder_help(store: AMemStore) -> str:
    built_with = internals_of(store).reader.backend.profile
    return (
        f"This needs the embedder that the store was built with, {built_with.name}. Start the "
        f"inspector with --embeddings {built_with.name if built_with.loadable else 'FILE.py:NAME'}"
        ", or in Python open the store with embeddings=."
    )


def _static_files() -> dict[str, _Reply]:
    """Read once, so that no request ever names a path on disk."""
    root = resources.files(__package__) / "static"
    return {
        f"{prefix}/{file.name}": _Reply(HTTPStatus.OK, media_type, file.read_bytes())
        for prefix, folder in (("", root), ("/vendor", root / "vendor"))
        for file in folder.iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }


def _json(status: int, body: object) -> _Reply:
    return _Reply(status, "application/json", json.dumps(body).encode())


def _error(status: int, message: str) -> _Reply:
    return _json(status, {"error": message})
