"""What the other processes of a test do."""

import functools
import os
import time

from langgraph_amem import AMemStore
from langgraph_amem.model.record import Link, Ref
from langgraph_amem.provenance.revisions import with_link
from langgraph_amem.worker import tuning
from tests.support.fakes import WordEmbeddings
from tests.support.workload import processes, propose, scripted, sentence

AL = ("memories", "al")
LEASE_SECONDS = 6.0


def start_worker(stack, location, calls=None, delay=0.0, **options):
    """A process with the store open, killed when `stack` closes. It logs LLM calls to `calls`."""
    context = processes()
    ours, theirs = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(location, theirs, calls, delay, options))
    worker.start()
    stack.callback(worker.join)
    stack.callback(worker.kill)
    theirs.close()
    with ours:
        ours.recv()
    return worker


def _work(location, pipe, calls, delay, options):
    def logged(shown):
        if calls:
            with calls.open("a") as log:
                log.write(f"{os.getpid()} {shown['new_note']['text']}\n")
        time.sleep(delay)
        return propose(shown)

    tuning.LEASE_SECONDS, tuning.POLL_SECONDS = LEASE_SECONDS, 0.2
    options = {"evolve_after": 0.2, **options}
    with AMemStore(**location, embeddings=WordEmbeddings(), llm=scripted(logged), **options):
        pipe.send("open")
        time.sleep(600)


def read_calls(calls):
    lines = (line.split(" ", 1) for line in calls.read_text().splitlines())
    return [(int(pid), text) for pid, text in lines]


def start_up(location, barrier, number):
    barrier.wait(60)
    with AMemStore(**location, embeddings=WordEmbeddings()) as store:
        store.remember(AL, sentence(number))


def add_links(location, barrier, name, count):
    with AMemStore(**location, embeddings=WordEmbeddings(), worker=False) as store:
        records = store._engine.records
        note = records.get(AL, "contested")
        barrier.wait(60)
        for number in range(count):
            link = Link(Ref(f"{name}{number}", "stamp"), "related", 1.0)
            records.update(AL, note.ref, functools.partial(with_link, link=link))
