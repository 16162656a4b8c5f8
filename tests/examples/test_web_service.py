import importlib
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from langgraph_amem import redact_secrets
from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel


@pytest.fixture
def service(open_store, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    store = open_store(embeddings=InstantEmbeddings(), redact=redact_secrets)
    model = ScriptedChatModel()
    app = importlib.import_module("web_service").create_app(store, model)
    return store, model, lambda session: TestClient(app, headers={"X-Session": session})


def say(client, text, thread, **fields):
    return client.post("/chat", json={"text": text, "thread": thread, **fields}).text


def test_tenants_and_incognito_turns_are_kept_apart(service):
    store, model, sign_in = service
    acme, globex = sign_in("acme-al"), sign_in("globex-al")
    assert say(acme, "My locker code is 4471", "one") == "Noted."
    say(acme, "My locker is the blue one", "two", incognito=True)
    assert "4471" not in model.last_prompt
    say(globex, "What is my locker code?", "one")
    assert "4471" not in model.last_prompt
    say(acme, "What is my locker code?", "two")
    assert "4471" in model.last_prompt
    assert "blue" not in model.last_prompt
    assert store.forget(("tenants", "acme")) == 2
    assert [namespace[1] for namespace in store.list_namespaces()] == ["globex"]
    assert sign_in("nobody").get("/facts").status_code == 401


def test_the_settings_page_edits_and_forgets_facts(service):
    _, model, sign_in = service
    al = sign_in("acme-al")
    assert "What we know about you" in al.get("/").text
    al.post("/facts", json={"text": "Lives in Oslo"})
    [fact] = al.get("/facts").json()
    assert sign_in("acme-bo").delete(f"/facts/{fact['key']}").status_code == 404
    al.put(f"/facts/{fact['key']}", json={"text": "Lives in Bergen"})
    say(al, "Which city do I live in, Bergen or Oslo?", "one")
    assert "Lives in Bergen" in model.last_prompt
    [fact] = al.get("/facts").json()
    al.delete(f"/facts/{fact['key']}")
    assert al.get("/facts").json() == []
