"""What a server's own settings change: keys scoped to a collection, and default replication.

Each test runs on local mode, wrapped to follow the server's rules. With QDRANT_BINARY set to a
Qdrant executable, it also runs on a real server that the test starts on loopback.
"""

import base64
import hmac
import json
from contextlib import closing

import pytest
from qdrant_client import QdrantClient, models

from langgraph_amem import AMemStore, BackendError, reindex
from langgraph_amem.model.record import FORMAT
from tests.support.fakes import WordEmbeddings
from tests.support.servers import QDRANT_BINARY, running_qdrant, status

AL = ("memories", "al")
KEY = "a-key-for-this-test-server-0123456789"
MANAGING = {"create_collection", "update_collection", "delete_collection"}
pytestmark = pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")


class MockServer:
    """Local mode, with a default replication factor of 3."""

    def __init__(self):
        self.admin, factors = QdrantClient(":memory:"), {}
        create, update, get = (
            getattr(self.admin, f"{verb}_collection") for verb in ("create", "update", "get")
        )

        def create_collection(collection_name, **options):
            factors[collection_name] = options.get("write_consistency_factor", 1)
            return create(collection_name, **options)

        def update_collection(collection_name, collection_params=None, **options):
            if collection_params:
                factors[collection_name] = collection_params.write_consistency_factor
            return update(collection_name, **options)

        def get_collection(collection_name):
            info = get(collection_name)
            info.config.params.replication_factor = 3
            info.config.params.write_consistency_factor = factors.get(collection_name)
            return info

        for method in (create_collection, update_collection, get_collection):
            setattr(self.admin, method.__name__, method)

    def scoped(self, *names):
        admin = self.admin

        class Scoped:
            init_options = admin.init_options

            def get_collections(self):
                found = admin.get_collections().collections
                return models.CollectionsResponse(collections=[c for c in found if c.name in names])

            def get_aliases(self):
                found = admin.get_aliases().aliases
                seen = [a for a in found if {a.alias_name, a.collection_name} <= set(names)]
                return models.CollectionsAliasesResponse(aliases=seen)

            def __getattr__(self, method):
                def call(**arguments):
                    if method in MANAGING or arguments.get("collection_name") not in (*names, None):
                        raise status(403)
                    return getattr(admin, method)(**arguments)

                return call

        return Scoped()


class RealServer:
    def __init__(self, url):
        self.url, self.admin = url, QdrantClient(url, api_key=KEY, check_compatibility=False)

    def scoped(self, *names):
        def encoded(part):
            return base64.urlsafe_b64encode(part).rstrip(b"=")

        claims = {"access": [{"collection": name, "access": "rw"} for name in names]}
        parts = ({"alg": "HS256", "typ": "JWT"}, claims)
        signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        token = signed + b"." + encoded(hmac.digest(KEY.encode(), signed, "sha256"))
        return QdrantClient(self.url, api_key=token.decode(), check_compatibility=False)


@pytest.fixture(scope="module")
def real_url(tmp_path_factory):
    settings = {
        "SERVICE__API_KEY": KEY,
        "SERVICE__JWT_RBAC": "true",
        "STORAGE__COLLECTION__REPLICATION_FACTOR": 3,
    }
    with running_qdrant(tmp_path_factory.mktemp("qdrant"), **settings) as (url, _):
        yield url


@pytest.fixture(params=["mock", *(["real"] if QDRANT_BINARY else [])])
def server(request):
    is_real = request.param == "real"
    server = RealServer(request.getfixturevalue("real_url")) if is_real else MockServer()
    with closing(server.admin) as admin:
        yield server
        for collection in admin.get_collections().collections:
            admin.delete_collection(collection.name)


def opened(client, **options):
    return AMemStore(client=client, embeddings=WordEmbeddings(), **options)


def write_factor(server, name="amem-v1"):
    return server.admin.get_collection(name).config.params.write_consistency_factor


def as_format_1_left_it(server):
    metadata = server.admin.get_collection("amem-v1").config.metadata["langgraph_amem"]
    server.admin.update_collection(
        "amem-v1",
        metadata={"langgraph_amem": {**metadata, "format": 1}},
        collection_params=models.CollectionParamsDiff(write_consistency_factor=1),
    )


@pytest.mark.parametrize(
    ("names", "collection"),
    [
        (("amem", "amem-v1"), "amem"),
        (("amem",), "amem"),
        (("amem-v1",), "amem"),
        (("amem-v1",), "amem-v1"),
    ],
)
def test_a_key_scoped_to_the_collection_is_enough(server, names, collection):
    opened(server.admin).close()
    with opened(server.scoped(*names), collection=collection) as store:
        store.remember(AL, "My locker is 214")
        assert store.flush(60)
        assert "214" in store.recall(AL, "What is my locker?").text
        assert (store.list_namespaces(), store.forget(AL)) == ([AL], 1)
        store.compact()
        assert store.status().errors == 0


def test_a_scoped_key_is_told_that_it_cannot_create_the_store(server):
    with pytest.raises(BackendError, match=r"may not create it\. Open the store once with"):
        opened(server.scoped("amem", "amem-v1"))


def test_a_key_for_another_collection_is_refused(server):
    opened(server.admin).close()
    with pytest.raises(BackendError, match=r"403.*covers this collection"):
        opened(server.scoped("other"))


def test_a_scoped_key_goes_on_writing_to_an_old_store_and_says_what_it_cannot_do(server, caplog):
    opened(server.admin).close()
    as_format_1_left_it(server)
    with opened(server.scoped("amem", "amem-v1"), worker=False) as store:
        for key in "ab":
            store.remember(AL, "My locker is 214", key=key)
        assert store.get_note(AL, "b")
    assert caplog.text.count(f"may not mark it as format {FORMAT}") == 1


def test_writes_wait_for_a_majority_of_the_replicas_that_the_server_chose(server):
    opened(server.admin).close()
    assert write_factor(server) == 2
    reindex(client=server.admin, embeddings=WordEmbeddings())
    assert write_factor(server, "amem-v2") == 2


def test_a_write_factor_that_the_user_chose_is_kept(server):
    opened(server.admin, collection_options={"write_consistency_factor": 1}).close()
    reindex(client=server.admin, embeddings=WordEmbeddings())
    assert write_factor(server, "amem-v2") == 1


def test_the_upgrade_mends_the_write_factor_that_format_1_set(server):
    opened(server.admin).close()
    as_format_1_left_it(server)
    with opened(server.admin, worker=False) as store:
        store.remember(AL, "My locker is 214")
    assert write_factor(server) == 2
