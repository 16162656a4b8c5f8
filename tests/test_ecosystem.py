"""Other people's code on this store, unchanged."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from deepagents.backends import StoreBackend
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents import create_agent
from langgraph_sdk import get_sync_client
from langmem import create_manage_memory_tool, create_search_memory_tool
from pydantic import BaseModel

from tests.agents import AL, USER, given
from tests.fakes import calling, chat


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


@pytest.fixture
def dev_server(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "examples/server", tmp_path / "app")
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
            env={**os.environ, **offline},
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


def test_langgraph_dev(dev_server):
    client = get_sync_client(url=dev_server)

    def say(text, user=USER):
        thread = client.threads.create()["thread_id"]
        message = {"messages": [{"role": "user", "content": text}]}
        result = client.runs.wait(thread, "agent", input=message, context={"user_id": user})
        return result["messages"][-1]["content"]

    say("I moved to Oslo")
    assert "Oslo" in say("Which city did I move to?")
    assert "Oslo" not in say("Which city did I move to?", user="bo")
    [found] = client.store.search_items(AL, query="Oslo", limit=1)["items"]
    assert found["value"]["content"] == "I moved to Oslo"
