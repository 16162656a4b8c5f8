"""A pytest plugin with a store that costs next to nothing for each test."""

import pytest

from langgraph_amem import AMemStore
from langgraph_amem.testing import InstantEmbeddings
from tests.support.agents import another_process


@pytest.fixture(scope="module")
def one_store():
    with AMemStore(":memory:", embeddings=InstantEmbeddings()) as store:
        yield store


@pytest.fixture
def quick_store(one_store):
    """An empty store for tests that do not depend on relevance. It is opened once for a module."""
    yield one_store
    for namespace in one_store.list_namespaces():
        one_store.forget(namespace)
    another_process(one_store)
