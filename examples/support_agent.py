"""A customer comes back in a new thread, after the store was closed and opened again."""

import tempfile

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from stand_in import choose_models

from langgraph_amem import AMemMiddleware, AMemStore, Recall, user_namespace

CUSTOMER = "al@example.com"


def visit(store: AMemStore, model: BaseChatModel, thread_id: str, *messages: str) -> Recall:
    """Talk to the agent, and return the memory that it was given for the last message."""
    given: list[Recall] = []
    agent = create_agent(
        model,
        system_prompt="You are the support agent of a coffee equipment shop. Be brief.",
        store=store,
        middleware=[AMemMiddleware(max_tokens=300, on_recall=given.append)],
    )
    print(f"\n== Thread {thread_id!r}")
    for message in messages:
        config = {"configurable": {"thread_id": thread_id}}
        result = agent.invoke({"messages": message}, config, context={"user_id": CUSTOMER})
        print(f"customer: {message}\nagent:    {result['messages'][-1].text}")
    return given[-1]


def show_notes(store: AMemStore) -> None:
    notes = list(store.notes(user_namespace(CUSTOMER)))
    numbers = {note.key: number for number, note in enumerate(notes, 1)}
    print("\n== Notes, after closing and reopening the store")
    for note in notes:
        print(f"{numbers[note.key]}. {note.kind}: {note.text}")
        print(f"   keywords: {', '.join(note.keywords)}")
        if note.context:
            print(f"   context:  {note.context}")
        print(f"   links:    {sorted(numbers[key] for key in note.links)}")


def main() -> None:
    model, llm = choose_models(
        "Sorry about that. A worn gasket is the usual cause, so I will send a new one.",
        "Thanks, it will go to Bergen.",
        "Yes, the Kivu beans come as decaf.",
    )
    with tempfile.TemporaryDirectory() as folder:
        with AMemStore(folder, llm=llm) as store:
            visit(
                store,
                model,
                "monday",
                "My espresso machine from order A-10293 leaks at the group head.",
                "Please send parts to my office at Strandgaten 18, Bergen.",
            )
            visit(store, model, "wednesday", "Do you sell decaf beans?")
            store.flush()

        with AMemStore(folder, llm=llm) as store:
            show_notes(store)
            memory = visit(store, model, "friday", "The machine still leaks. Can you send a part?")
            print(f"\n== The memory that the model was given: {memory.tokens} tokens of 300")
            print(memory.text)


if __name__ == "__main__":
    main()
