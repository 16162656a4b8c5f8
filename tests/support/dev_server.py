"""`examples/server` under a real `langgraph dev`, with more users and more graphs."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.providers import http_server, serving

KEY_OWNER, TENANT = str(uuid.UUID(int=1)), str(uuid.UUID(int=2))
# The example's own handlers, where a token may name any user and a reviewer shares every thread.
AUTH = """
from urllib.parse import unquote


class Anyone(dict):
    def __contains__(self, header):
        return header is not None and header != "Bearer wrong"

    def __missing__(self, header):
        return unquote(header.removeprefix("Bearer "))


USERS = Anyone(USERS)


@auth.on.threads
async def owner_or_reviewer(ctx, value):
    return None if ctx.user.identity == "reviewer" else await owner_only(ctx, value)
"""
GRAPHS = """
import os

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langgraph.prebuilt import create_react_agent
from langgraph.types import interrupt

from langgraph_amem import AMemHooks, AMemMiddleware, memory_tools


def approve() -> str:
    "Ask a person."
    return interrupt("Approve?")


model = ChatAnthropic(model="claude-opus-5-5", base_url=os.environ["CLAUDE_URL"], api_key="none")
tools, memory = [approve, *memory_tools()], AMemHooks(timeout=60)
middleware = create_agent(model, tools, middleware=[AMemMiddleware(timeout=60)])
hooks = create_react_agent(
    model, tools, pre_model_hook=memory.pre_model_hook, post_model_hook=memory.post_model_hook
)
"""


@contextmanager
def dev_server(place):
    """Yield the URL and the mock of Anthropic. It is set up as hosted, on a mock of LangSmith."""
    folder = shutil.copytree(Path(__file__).parents[2] / "examples/server", place / "app")
    (folder / "claude.py").write_text(GRAPHS)
    (folder / "auth.py").write_text((folder / "auth.py").read_text() + AUTH)
    config = json.loads((folder / "langgraph.json").read_text())
    config["graphs"] |= {name: f"./claude.py:{name}" for name in ("middleware", "hooks")}
    config["auth"]["disable_studio_auth"] = False  # so that the API key's owner can call too
    (folder / "langgraph.json").write_text(json.dumps(config))
    owner = json.dumps({"organization_id": TENANT, "tenant_id": TENANT, "user_id": KEY_OWNER})
    with http_server(lambda *request: (200, "application/json", owner)) as url, serving() as claude:
        settings = {
            "LANGGRAPH_AUTH_TYPE": "langsmith",
            "LANGSMITH_TENANT_ID": TENANT,
            "LANGSMITH_AUTH_ENDPOINT": url,
            "LANGSMITH_ENDPOINT": url,
            "CLAUDE_URL": claude.url,
        }
        with running(folder, settings) as address:
            yield address, claude


@contextmanager
def running(folder, settings):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    offline = {
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
        "BG_JOB_ISOLATED_LOOPS": "true",  # so the store is opened once per thread
        "MODEL": "",
    }
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    log, url = folder / "server.log", f"http://127.0.0.1:{port}"
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            cwd=folder,
            env={**os.environ, **offline, **settings},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not _is_up(url):
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        yield url
        assert "Blocking call" not in log.read_text()
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _is_up(url):
    try:
        return httpx.get(f"{url}/ok").is_success
    except httpx.TransportError:
        return False
