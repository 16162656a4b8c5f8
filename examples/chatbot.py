"""A hand-built graph: SQLite keeps each thread, and the store remembers across threads."""

import tempfile
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from stand_in import choose_models

from langgraph_amem import AMemHooks, AMemStore

CONVERSATION = [
    ("travel", "I'm going to Lisbon in May with my daughter, who is allergic to shellfish."),
    ("work", "Help me name a tool that tidies up CSV files."),
    ("travel", "We land late on the first evening."),
    ("dinner", "Where should my daughter and I eat in Lisbon?"),
]


class State(MessagesState):
    llm_input_messages: list[AnyMessage]  # the thread, trimmed, with memory added


def chatbot(model: BaseChatModel) -> StateGraph:
    def answer(state: State) -> dict:
        return {"messages": model.invoke(state["llm_input_messages"])}

    memory = AMemHooks(
        max_tokens=400,
        max_history_tokens=2000,
        on_recall=lambda recall: print(recall.text or "(no memory needed)"),
    )
    graph = StateGraph(State)
    graph.add_sequence(
        [("recall", memory.pre_model_hook), answer, ("remember", memory.post_model_hook)]
    )
    return graph.add_edge(START, "recall")


def main() -> None:
    model, llm = choose_models("Enjoy the trip!", "How about Tidyrows?", "Book a taxi ahead.")
    with (
        tempfile.TemporaryDirectory() as folder,
        SqliteSaver.from_conn_string(str(Path(folder, "threads.db"))) as threads,
        AMemStore(Path(folder, "memory"), llm=llm) as store,
    ):
        bot = chatbot(model).compile(checkpointer=threads, store=store)
        for thread_id, message in CONVERSATION:
            print(f"\n[{thread_id}] user: {message}")
            config = {"configurable": {"thread_id": thread_id, "user_id": "al@example.com"}}
            result = bot.invoke({"messages": [("user", message)]}, config)
            print(f"[{thread_id}] bot: {result['messages'][-1].text}")


if __name__ == "__main__":
    main()
