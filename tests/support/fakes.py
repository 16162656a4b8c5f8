"""Shorthands for the package's own stand-ins."""

from langchain_core.messages import AIMessage

from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel


class WordEmbeddings(InstantEmbeddings):
    """Also keeps the size of each batch."""

    def __init__(self, dims=64):
        super().__init__(dims)
        self.batches = []

    def embed_documents(self, texts):
        self.batches.append(len(texts))
        return super().embed_documents(texts)


def chat(*answers):
    return ScriptedChatModel(replies=list(answers))


def calling(tool, call_id="call-1", **arguments):
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": call_id}])
