"""Other people's code on this store, unchanged."""

import pytest
from deepagents.backends import StoreBackend
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents import create_agent
from langmem import create_manage_memory_tool, create_search_memory_tool
from pydantic import BaseModel

from tests.support.agents import AL, given
from tests.support.fakes import calling, chat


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
