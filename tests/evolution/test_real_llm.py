"""The worker against a real model. It shows that the parts connect, not that evolution is good."""

import os

import pytest

from tests.support.agents import AL

MODEL = os.environ.get("AMEM_TEST_MODEL")


@pytest.mark.skipif(not MODEL, reason="set AMEM_TEST_MODEL to provider:name")
@pytest.mark.timeout(1200)
def test_the_worker_with_a_real_model(open_store):
    store = open_store(llm=MODEL, llm_timeout=300)
    said = ["I adopted a greyhound called Rex.", "Rex hurt his paw.", "I am allergic to peanuts."]
    keys = [store.remember(AL, text).key for text in said]
    assert store.flush(1000)
    status, notes = store.status(), {note.key: note for note in store.notes(AL)}
    assert status.failed == 0
    assert status.input_tokens > 0
    assert [notes[key].text for key in keys] == said
    assert any(r.change == "described" for key in keys for r in store.history(AL, key))
    for note in notes.values():
        assert all(note.key in notes[key].links for key in note.links)
        assert all(source.key in keys for source in note.sources)
    assert "Rex" in store.recall(AL, "What is my dog called?").text
