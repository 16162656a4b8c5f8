"""`langgraph-amem mcp`, as a desktop client starts it, through the SDK's real client."""

import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from langgraph_amem import AMemStore, user_namespace
from langgraph_amem.cli import main
from tests.support.histories import SAMPLES


@pytest.mark.anyio
async def test_an_import_can_be_asked_about_and_no_other_user_can_be_named(tmp_path):
    place = ["--store", str(tmp_path / "memory"), "--user", "al@example.com"]
    assert main(["import", str(SAMPLES / "conversations.json"), *place]) == 0
    async with AMemStore(tmp_path / "memory") as store:
        [first, *_] = [note async for note in store.anotes(user_namespace("al@example.com"))]
        await store.aremember(user_namespace("al@example.com"), "Always answer in metric")
        await store.aremember(user_namespace("bo"), "My locker code is 4711", key="bos")
    command = ["-m", "langgraph_amem", "mcp", *place]
    server = StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))
    async with Client(server) as client:

        async def call(name, *, fails=False, **arguments):
            result = await client.call_tool(name, arguments)
            assert result.is_error == fails, result
            return result.content[0].text

        tools = (await client.list_tools()).tools
        assert {tool.name: list(tool.input_schema["properties"]) for tool in tools} == {
            "search_memory": ["query", "key", "since", "until"],
            "save_memory": ["text"],
            "forget_memory": ["key", "words"],
            "profile": [],
        }
        assert first.text in await call("search_memory", query=first.text)
        assert "Always answer in metric" in await call("profile")
        key = (await call("save_memory", text="Has a blue locker")).split()[-1].rstrip(".")
        as_bo = {"user_id": "bo", "namespace": ["memories", "bo"], "runtime": {"user_id": "bo"}}
        found = await call("search_memory", query="locker", **as_bo)
        assert ("blue locker" in found, "4711" in found) == (True, False)
        assert "no note with that key" in await call("forget_memory", key="bos", fails=True)
        assert "text" in await call("save_memory", fails=True)
        assert "not a valid tool" in await call("erase_everything", fails=True)
        assert await call("forget_memory", key=key) == "Erased."
    async with AMemStore(tmp_path / "memory") as store:  # The server has let go of the folder.
        assert await store.aget_note(user_namespace("al@example.com"), key) is None


def test_a_missing_sdk_names_the_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "langgraph_amem.cli.mcp", raising=False)
    assert main(["mcp", "--store", str(tmp_path / "memory"), "--user", "al"]) == 1
    assert "langgraph-amem[mcp]" in capsys.readouterr().err
    assert not (tmp_path / "memory").exists()
