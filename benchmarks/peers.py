"""What a plain vector store puts in the same budget.

LangGraph's stores all rank by cosine, so with one embedder they recall the same, and `PlainStore`
stands for them. It is charged no tokens for dates or for a wrapper.
"""

from collections.abc import Callable

from langgraph_amem.evaluation.memories import PlainStore
from langgraph_amem.storage.embedding import Embedder

from .datasets import Conversation, Turn
from .measures import token_counter
from .memories import CachedEmbeddings


def user_words(turn: Turn) -> str:
    return f"{turn.speaker or 'User'}: {turn.text}"


def whole_turn(turn: Turn) -> str:
    calls = (f"Tool: {step.tool}({step.arguments}) -> {step.result}" for step in turn.steps)
    reply = [f"Assistant: {turn.reply}"] if turn.reply else []
    return "\n".join([user_words(turn), *calls, *reply])


PEERS = {"vector store, whole turns": whole_turn, "vector store, no replies": user_words}


def plain_store(conversation: Conversation, text_of: Callable[[Turn], str]) -> PlainStore:
    store = PlainStore(Embedder(CachedEmbeddings.shared()), token_counter())
    store.add((str(number), text_of(turn)) for number, turn in enumerate(conversation.turns))
    return store
