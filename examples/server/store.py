"""The store that `langgraph.json` names. The server gives it to every graph."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from langgraph_amem import AMemStore


@asynccontextmanager
async def open_store() -> AsyncIterator[AMemStore]:
    async with AMemStore("./memory", llm=os.environ.get("MODEL") or None) as store:
        yield store
