"""Count what the providers' prompt caches would serve in one thread, with memory and without."""

import argparse

from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_amem import AMemMiddleware, AMemStore, user_namespace
from langgraph_amem.testing import InstantEmbeddings
from tests.support.providers import NEW_GPT, Call, serving

from .tables import markdown

CLAUDE = "Claude"
MODELS = {
    CLAUDE: lambda provider: provider.claude(),
    "GPT-5.6": lambda provider: provider.gpt(NEW_GPT, use_responses_api=True),
    "Older GPT": lambda provider: provider.gpt(use_responses_api=False),
}
MEMORIES = {
    "none": list,
    "memory": lambda: [AMemMiddleware(timeout=None)],
    "memory, no breakpoint": lambda: [AMemMiddleware(timeout=None, cache_breakpoints=False)],
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.caching", description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    turns = parser.parse_args().turns
    rows = [["Model", "Memory", "Messages read from the cache, by turn"]]
    for model in MODELS:
        for memory in MEMORIES:
            read = (str(call.messages_read) for call in converse(model, memory, turns))
            rows.append([model, memory, ", ".join(read)])
    print(markdown(rows))


def converse(model: str, memory: str, turns: int) -> list[Call]:
    """A standing fact puts a block in every turn."""
    with serving() as provider, AMemStore(":memory:", embeddings=InstantEmbeddings()) as store:
        store.remember(user_namespace("al"), "Al is allergic to shellfish", kind="fact")
        caching = [AnthropicPromptCachingMiddleware()] if model == CLAUDE else []
        agent = create_agent(
            MODELS[model](provider),
            system_prompt="You plan meals.",
            middleware=[*MEMORIES[memory](), *caching],
            store=store,
            checkpointer=InMemorySaver(),
        )
        config = {"configurable": {"thread_id": "1", "user_id": "al"}}
        for day in range(turns):
            agent.invoke({"messages": f"What shall I cook on day {day + 1}?"}, config)
        return provider.calls


if __name__ == "__main__":
    main()
