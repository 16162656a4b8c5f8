"""Three real nodes, of which one is killed."""

from contextlib import ExitStack

import httpx
import pytest

from tests.support.fakes import WordEmbeddings
from tests.support.servers import free_port, needs_binary, running_qdrant
from tests.support.workload import busy_llm, check_settled, sentence

pytestmark = needs_binary
USERS = [("memories", name) for name in ("al", "bo")]


@pytest.fixture
def nodes(tmp_path):
    ports = [free_port() for _ in range(3)]
    peers = [f"http://127.0.0.1:{port}" for port in ports]
    with ExitStack() as running:
        yield [
            running.enter_context(
                running_qdrant(
                    tmp_path / str(port),
                    *("--uri", peer, *(("--bootstrap", peers[0]) if peer != peers[0] else ())),
                    CLUSTER__ENABLED="true",
                    CLUSTER__P2P__PORT=port,
                )
            )
            for port, peer in zip(ports, peers, strict=True)
        ]


@pytest.mark.parametrize("victim", ["leads consensus", "leads writes"])
def test_nothing_is_lost_when_a_node_is_killed_during_writes(nodes, open_store, victim):
    ids = [httpx.get(f"{url}/cluster").json()["result"]["peer_id"] for url, _ in nodes]
    _, doomed = nodes.pop(0 if victim == "leads consensus" else ids.index(max(ids)))
    options = {"shard_number": 3, "replication_factor": 3}
    store = open_store(
        url=nodes[0][0], collection_options=options, embeddings=WordEmbeddings(), llm=busy_llm()
    )
    for number in range(24):
        if number == 12:
            doomed.kill()  # The worker is in the middle of the earlier notes.
        store.remember(USERS[number % 2], sentence(number), key=str(number), thread_id="thread")
    store.delete(USERS[0], "0")
    assert store.flush(150)
    other = open_store(url=nodes[1][0], embeddings=WordEmbeddings(), worker=False)
    kept = {note.key for note in check_settled(other, unerased=USERS[1:]) if note.kind == "episode"}
    assert kept == set(map(str, range(1, 24)))
