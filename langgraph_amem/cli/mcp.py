"""One user's memory as an MCP server, over stdin and stdout."""

from importlib.metadata import version
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from ..agent.scope import Scope
from ..agent.tools import memory_tools
from ..model.record import Namespace
from ..store.amem_store import AMemStore

_INSTRUCTIONS = (
    "This is the long-term memory of the person you are talking to. Read their profile when a "
    "conversation starts, and search when they refer to something earlier."
)
_ONLY_READ = ("search_memory", "profile")


async def serve(store: AMemStore, namespace: Namespace, max_tokens: int) -> None:
    """Serve until the client closes the pipe. No argument of a tool can name another user."""

    @tool
    def profile() -> str:
        """Read who this user is and what they always want."""
        return store.profile(namespace).text or "Nothing yet. Try search_memory."

    tools = [*memory_tools(max_tokens, scope=lambda *_: Scope(namespace), timeout=None), profile]
    # The tools run in a graph, as they do in an agent.
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
    graph = builder.add_edge(START, "tools").compile(store=store)

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_described, tools)))

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        call = {"name": params.name, "args": params.arguments or {}, "id": "mcp"}
        state = await graph.ainvoke({"messages": [AIMessage("", tool_calls=[call])]})
        answer = state["messages"][-1]
        return types.CallToolResult(
            content=[types.TextContent(text=str(answer.text))], is_error=answer.status == "error"
        )

    server = Server(
        "langgraph-amem",
        version=version("langgraph-amem"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _described(offered: BaseTool) -> types.Tool:
    return types.Tool(
        name=offered.name,
        description=offered.description,
        input_schema=convert_to_openai_function(offered)["parameters"],
        annotations=types.ToolAnnotations(
            read_only_hint=offered.name in _ONLY_READ,
            destructive_hint=offered.name == "forget_memory",
            open_world_hint=False,
        ),
    )
