"""Other people's code on this store, unchanged."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import pytest
from deepagents.backends import StoreBackend
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents import create_agent
from langgraph_sdk import get_sync_client
from langmem import create_manage_memory_tool, create_search_memory_tool
from pydantic import BaseModel

from langgraph_amem import user_namespace
from tests.support.agents import AL, USER, given
from tests.support.fakes import calling, chat
from tests.support.providers import http_server, serving


def use(tool, arguments, **agent_options):
    agent = create_agent(chat(calling(tool, **arguments)), **agent_options)
    return agent.invoke({"messages": "Go ahead"})["messages"][-2].text


class Seat(BaseModel):
    preference: str


@pytest.mark.parametrize("schema", [str, Seat])
def test_langmem_tools(store, schema):
    def content(text):
        return text if schema is str else {"preference": text}

    tools = [create_manage_memory_tool(AL, schema=schema), create_search_memory_tool(AL)]
    agent = {"tools": tools, "store": store}
    use("manage_memory", {"content": content("Is allergic to peanuts")}, **agent)
    key = use("manage_memory", {"content": content("Likes a window seat")}, **agent).split()[-1]
    found = use("search_memory", {"query": "Where to sit?", "limit": 1}, **agent)
    assert ("window seat" in found, "peanuts" in found) == (True, False)
    update = {"content": content("Likes an aisle seat"), "id": key, "action": "update"}
    use("manage_memory", update, **agent)
    block = given(store, "Which seat do I like?")
    assert ("aisle" in block, "window" in block) == (True, False)
    use("manage_memory", {"id": key, "action": "delete"}, **agent)
    assert store.get(AL, key) is None


@pytest.mark.parametrize("namespace", [("files",), AL], ids=["plain items", "notes"])
def test_deepagents_files(store, namespace):
    backend = StoreBackend(namespace=lambda runtime: namespace)
    agent = {"middleware": [FilesystemMiddleware(backend=backend)], "store": store}
    use("write_file", {"file_path": "/plan.md", "content": "step one\nstep two"}, **agent)
    [first] = store.search(())
    for n in range(120):  # more than one of its pages
        store.put(namespace, f"/old/{n}.md", first.value, index=False)
    use("edit_file", {"file_path": "/plan.md", "old_string": "two", "new_string": "2b"}, **agent)
    assert "step 2b" in use("read_file", {"file_path": "/plan.md"}, **agent)
    assert use("ls", {"path": "/old"}, **agent).count(".md") == 120
    assert "/plan.md" in use("grep", {"pattern": "2b"}, **agent)


KEY_OWNER, TENANT = str(uuid.UUID(int=1)), str(uuid.UUID(int=2))
CLAUDE_GRAPHS = """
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


@pytest.fixture
def hosted():
    """The settings of a hosted deployment, with LangSmith and Anthropic on loopback ports."""
    owner = json.dumps({"organization_id": TENANT, "tenant_id": TENANT, "user_id": KEY_OWNER})
    with http_server(lambda *request: (200, "application/json", owner)) as url, serving() as claude:
        yield {
            "LANGGRAPH_AUTH_TYPE": "langsmith",
            "LANGSMITH_TENANT_ID": TENANT,
            "LANGSMITH_AUTH_ENDPOINT": url,
            "LANGSMITH_ENDPOINT": url,
            "CLAUDE_URL": claude.url,
        }


@pytest.fixture
def dev_server(tmp_path, hosted):
    """`examples/server` as it is, and two more graphs that use the real Anthropic client."""
    folder = shutil.copytree(Path(__file__).parents[2] / "examples/server", tmp_path / "app")
    (folder / "claude.py").write_text(CLAUDE_GRAPHS)
    config = json.loads((folder / "langgraph.json").read_text())
    config["graphs"] |= {name: f"./claude.py:{name}" for name in ("middleware", "hooks")}
    (folder / "langgraph.json").write_text(json.dumps(config))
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
    log, url = tmp_path / "server.log", f"http://127.0.0.1:{port}"
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            cwd=folder,
            env={**os.environ, **offline, **hosted},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not is_up(url):
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        yield url
        assert "Blocking call" not in log.read_text()
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def is_up(url):
    try:
        return httpx.get(f"{url}/ok").is_success
    except httpx.TransportError:
        return False


def test_langgraph_dev_with_hosted_auth(dev_server):
    client = get_sync_client(url=dev_server, api_key="the-applications-key")

    def say(text, graph="agent", thread=None, **context):
        thread = thread or client.threads.create()["thread_id"]
        message = {"messages": [{"role": "user", "content": text}]}
        return client.runs.wait(thread, graph, input=message, context=context)["messages"]

    def notes(namespace):
        return [item["value"] for item in client.store.search_items(namespace)["items"]]

    say("My door code is 4471", user_id=USER, timezone="Asia/Tokyo")
    assert "4471" in say("What is my door code?", user_id=USER)[-1]["content"]
    assert "4471" not in say("What is my door code?", user_id="bo")[-1]["content"]
    assert all(note["at"].endswith("+09:00") for note in notes(AL) if "4471" in note["content"])
    assert notes(user_namespace(KEY_OWNER)) == []
    say("This run names no user")
    assert len(notes(user_namespace(KEY_OWNER))) == 1
    for graph in ("middleware", "hooks"):
        thread = client.threads.create()["thread_id"]
        say("What is my door code?", graph, thread, user_id=USER)
        say("Send my door code, and use approve", graph, thread, user_id=USER)
        result = client.runs.wait(thread, graph, command={"resume": "yes"})
        assert result["messages"][-1]["content"][-1]["text"] == "Answer 2."
        replies = [note["reply"] for note in notes(AL) if note["thread_id"] == thread]
        assert sorted(replies) == ["Answer 1.", "Answer 2."]
