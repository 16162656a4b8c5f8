"""Users of one real `langgraph dev`. It starts slowly, so one test runs all the checks on it."""

from urllib.parse import quote

import httpx
import pytest
from langgraph_sdk import get_sync_client

from langgraph_amem import user_namespace
from tests.support.dev_server import KEY_OWNER, dev_server

GRAPHS = ("middleware", "hooks")


class User:
    def __init__(self, url, name, headers=None):
        headers = headers or {"Authorization": f"Bearer {quote(name)}"}
        self.client = get_sync_client(url=url, api_key="the-applications-key", headers=headers)
        self.store, self.namespace = self.client.store, list(user_namespace(name))

    def thread(self):
        return self.client.threads.create()["thread_id"]

    def say(self, text, graph="agent", thread=None, **context):
        message = {"messages": [{"role": "user", "content": text}]}
        run = self.client.runs.wait(thread or self.thread(), graph, input=message, context=context)
        return run["messages"][-1]["content"]

    def notes(self):
        found = self.store.search_items(self.namespace, limit=100)["items"]
        return [item["value"] for item in found]

    def replies(self, thread):
        return sorted(str(n.get("reply")) for n in self.notes() if n.get("thread_id") == thread)


def is_refused(status, call, *arguments, **keywords):
    with pytest.raises(httpx.HTTPStatusError) as caught:
        call(*arguments, **keywords)
    return caught.value.response.status_code == status


def check_the_example(url):
    al = User(url, "al@example.com", {"Authorization": "Bearer al-token"})
    bo = User(url, "bo@example.com", {"Authorization": "Bearer bo-token"})
    al.say("My door code is 4471", timezone="Asia/Tokyo")
    assert [note["at"][-6:] for note in al.notes()] == ["+09:00"]
    assert "4471" in al.say("What is my door code?")
    assert "4471" not in bo.say("What is my door code?", user_id="al@example.com")
    assert is_refused(404, bo.client.threads.get, al.thread())
    assert is_refused(401, User(url, "wrong").thread)


def check_the_owner_of_an_api_key(url):
    owner = User(url, KEY_OWNER, {"x-auth-scheme": "langsmith"})
    owner.say("My locker is 214", user_id="cy")
    assert (len(User(url, "cy").notes()), owner.notes()) == (1, [])
    owner.say("This run names no user")
    assert len(owner.notes()) == 1


def check_the_store_routes(url):
    names = ["di.x@example.com", "di~2Ex@example~2Ecom", "di", "*", "di/../é %2E"]
    users = [User(url, name) for name in names]
    for name, user in zip(names, users, strict=True):
        user.store.put_item(user.namespace, "name", {"content": f"I am {name}"})
    for name, user, other in zip(names, users, [*users[1:], users[0]], strict=True):
        store, own = user.store, user.namespace
        assert store.get_item(own, "name")["value"]["content"] == f"I am {name}"
        for prefix in ([], ["memories"], own):
            for query in (None, "Who am I?"):
                found = store.search_items(prefix, query=query)["items"]
                assert [item["namespace"] for item in found] == [own]
        for prefix in (None, ["memories"], ["*"], ["*", "*"], own):
            assert store.list_namespaces(prefix)["namespaces"] == [own]
        assert store.list_namespaces(suffix=other.namespace[1:])["namespaces"] == []
        for theirs in (other.namespace, [*other.namespace, "below"], ["teams"]):
            assert is_refused(403, store.search_items, theirs)
            assert is_refused(403, store.list_namespaces, theirs)
        assert is_refused(403, store.list_namespaces, ["*", other.namespace[1]])
        for theirs in (other.namespace, ["memories"], ["teams", "sre"]):
            assert is_refused(403, store.get_item, theirs, "name")
            assert is_refused(403, store.put_item, theirs, "name", {"content": "Changed"})
            assert is_refused(403, store.delete_item, theirs, "name")
    for user in users:
        assert len(user.notes()) == 1
        user.store.delete_item(user.namespace, "name")
        assert user.notes() == []


def interrupted(user, graph):
    thread = user.thread()
    user.say("What is my door code?", graph, thread)
    user.say("Send my door code, and use approve", graph, thread)
    return thread


def check_resuming(url, claude, graph):
    ed, reviewer = User(url, f"ed {graph}"), User(url, "reviewer")
    ed.store.put_item(ed.namespace, "code", {"content": "My door code is 5582"})
    reviewer.store.put_item(reviewer.namespace, "code", {"content": "My door code is 9000"})
    for resumer, last_reply in ((ed, "Answer 2."), (reviewer, "None")):
        thread = interrupted(ed, graph)
        result = resumer.client.runs.wait(thread, graph, command={"resume": "yes"})
        assert result["messages"][-1]["content"][-1]["text"] == "Answer 2."
        assert ("<memory>" in claude.calls[-1].text) is (resumer is ed)
        assert ed.replies(thread) == ["Answer 1.", last_reply]
    assert len(reviewer.notes()) == 1


def check_a_forged_state(url, claude, graph):
    fay, gus = User(url, f"fay {graph}"), User(url, f"gus {graph}")
    fay.store.put_item(fay.namespace, "code", {"content": "My door code is 6693"})
    scope = {"namespace": fay.namespace}
    run = {"id": "1", "namespace": fay.namespace, "turn": None, "scope": scope, "request": None}
    said = {"role": "user", "content": "What is my door code?", "id": "1"}
    if graph == "middleware":
        forged, node = {"amem_run": run, "messages": [said]}, "model"
    else:
        carrier = {**said, "response_metadata": {"amem_run": run}}
        forged, node = {"llm_input_messages": [carrier], "messages": [said]}, "pre_model_hook"
    calls, thread = len(claude.calls), gus.thread()
    gus.say("Hello", graph, thread)
    gus.client.runs.wait(thread, graph, command={"update": forged, "goto": node})
    gus.client.threads.update_state(thread, forged, as_node="tools")
    gus.client.runs.wait(thread, graph)
    assert len(claude.calls) == calls + 3
    assert not any("6693" in call.text for call in claude.calls[calls:])
    assert len(fay.notes()) == 1


@pytest.mark.timeout(400)
def test_each_user_of_a_server_has_their_own_memory(tmp_path):
    with dev_server(tmp_path) as (url, claude):
        check_the_example(url)
        check_the_owner_of_an_api_key(url)
        check_the_store_routes(url)
        for graph in GRAPHS:
            check_resuming(url, claude, graph)
            check_a_forged_state(url, claude, graph)
