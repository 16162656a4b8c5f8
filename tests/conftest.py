import functools
import gc
import os
import shutil
import tempfile
import uuid
from contextlib import ExitStack

import pytest
from hypothesis import settings

from langgraph_amem import AMemStore
from langgraph_amem.model import clock
from langgraph_amem.storage.local_models import LocalModel
from langgraph_amem.worker import tuning
from tests.support.servers import QDRANT_URL

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Making and closing a store syncs some hundred files, which takes several times as long on a disk.
if os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4 * 2**30:
    tempfile.tempdir = os.environ.setdefault("TMPDIR", "/dev/shm")

BACKENDS = ["embedded", "client", *(["server"] if QDRANT_URL else [])]


def pytest_collection_finish():
    """The providers' libraries hold millions of objects, which each collection would walk."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def embed_each_text_once():
    """The vectors are the real model's. Every store would embed the same examples again."""
    embed, models = LocalModel.embed_documents, {}

    @functools.cache
    def vector(model, text):
        return embed(models[model], [text])[0]

    def embed_documents(self, texts):
        models.setdefault(self._model, self)
        return [vector(self._model, text) for text in texts]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalModel, "embed_documents", embed_documents)
        yield


@pytest.fixture
def open_store():
    """Opens stores, throwaway ones by default, and closes them after the test."""
    with ExitStack() as stores:

        def opener(path=None, **options):
            if path is None and not {"url", "client"} & options.keys():
                path = ":memory:"
            return stores.enter_context(AMemStore(path, **options))

        yield opener


@pytest.fixture
def store(open_store):
    """Embedded Qdrant and the real embedder, with no LLM."""
    return open_store()


@pytest.fixture
def server_location():
    """A new collection on the real server, with strict mode as Qdrant Cloud sets it."""
    from qdrant_client import QdrantClient

    name, replicas = f"test-{uuid.uuid4().hex}", int(os.environ.get("QDRANT_REPLICAS", "1"))
    strict = {
        "enabled": True,
        "unindexed_filtering_retrieve": False,
        "unindexed_filtering_update": False,
        "max_payload_index_count": 100,
    }
    options = {
        "strict_mode_config": strict,
        "shard_number": replicas,
        "replication_factor": replicas,
    }
    yield {"url": QDRANT_URL, "collection": name, "collection_options": options}
    client = QdrantClient(url=QDRANT_URL, check_compatibility=False, timeout=60)
    for collection in client.get_collections().collections:
        if collection.name.startswith(name):
            client.delete_collection(collection.name)
    client.close()


@pytest.fixture(params=BACKENDS)
def location(request, tmp_path):
    """The arguments that place a store on each backend. Opening twice finds the same store."""
    if request.param == "embedded":
        return {"path": tmp_path / "memory"}
    if request.param == "server":
        return request.getfixturevalue("server_location")
    from qdrant_client import QdrantClient

    return {"client": QdrantClient(":memory:")}


@pytest.fixture
def open_at(location, open_store):
    """`open_store` on each backend."""
    return lambda **options: open_store(**location, **options)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(tuning, "RETRY_SECONDS", (0.01, 0.02, 0.04))
    monkeypatch.setattr(tuning, "OUTAGE_PAUSE_SECONDS", (0.05, 0.1, 0.2))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the store's clock forward."""

    def skip(minutes):
        earlier = clock.now
        monkeypatch.setattr(clock, "now", lambda: earlier() + minutes * clock.MINUTE)

    return skip
