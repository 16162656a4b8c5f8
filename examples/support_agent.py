"""One customer's ticket helps the next, and a customer comes back after a restart."""

import json
import tempfile

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from stand_in import choose_models

from langgraph_amem import AMemMiddleware, AMemStore, Recall, Step, user_namespace
from langgraph_amem.testing import ScriptedChatModel

CUSTOMER = "al@example.com"
LESSONS = ("lessons",)
# Without --model, this stands in for the LLM's two answers. It names the customer on purpose.
SCRIPTED_LESSON = {
    "problem": "The Moka Pro grinder of Ines Duarte (account 88-41230) shows E-417.",
    "worked": [{"tool": "update_firmware", "how": "installed 2.4.1"}],
    "failed": [{"tool": "reset_motor", "how": "E-417 came back"}],
}
SCRIPTED_CHECK = {"parts": [{"id": f"p{n}", "supported": True, "unsafe": False} for n in (1, 2, 3)]}


def visit(store: AMemStore, model: BaseChatModel, thread_id: str, *messages: str) -> Recall:
    """Talk to the agent, and return the memory that it was given for the last message."""
    given: list[Recall] = []
    agent = create_agent(
        model,
        system_prompt="You are the support agent of a coffee equipment shop. Be brief.",
        store=store,
        middleware=[AMemMiddleware(max_tokens=300, shared=[LESSONS], on_recall=given.append)],
    )
    print(f"\n== Thread {thread_id!r}")
    for message in messages:
        config = {"configurable": {"thread_id": thread_id}}
        result = agent.invoke({"messages": message}, config, context={"user_id": CUSTOMER})
        print(f"customer: {message}\nagent:    {result['messages'][-1].text}")
    return given[-1]


def share_a_lesson(model: BaseChatModel, llm: BaseChatModel | None) -> None:
    ines = user_namespace("ines@example.com")
    llm = llm or ScriptedChatModel(replies=[*map(json.dumps, (SCRIPTED_LESSON, SCRIPTED_CHECK))])
    with tempfile.TemporaryDirectory() as folder:
        with AMemStore(folder) as store:
            store.remember(
                ines,
                "I'm Ines Duarte, account 88-41230. My Moka Pro grinder shows E-417.",
                steps=[
                    Step("reset_motor", '{"account": "88-41230"}', "E-417 came back", failed=True),
                    Step("update_firmware", '{"account": "88-41230"}', "Installed 2.4.1"),
                ],
                reply="A reset did not help, but the new firmware has cleared the error.",
                thread_id="ticket-1",
            )
            store.flush()

        with AMemStore(folder, llm=llm) as store:
            store.learn(ines, "ticket-1", into=LESSONS)
            store.flush()
            memory = visit(store, model, "ticket-2", "My grinder shows E-417.")
            print(f"\n== What the model was given from another customer's ticket\n{memory.text}")
            store.forget(ines)
            print(f"\n== Lessons after that customer is erased: {len(list(store.notes(LESSONS)))}")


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
        "A firmware update has cleared that error before. Shall I install it?",
        "Sorry about that. A worn gasket is the usual cause, so I will send a new one.",
        "Thanks, it will go to Bergen.",
        "Yes, the Kivu beans come as decaf.",
    )
    share_a_lesson(model, llm)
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
