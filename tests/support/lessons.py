"""Tickets, and a scripted model that writes lessons from them."""

import json

from langgraph_amem import Step
from langgraph_amem.testing import ScriptedChatModel

LESSONS = ("lessons",)
FIRMWARE = {
    "problem": "The router shows E-417.",
    "worked": [{"tool": "update_firmware", "how": "installed the new firmware"}],
    "failed": [{"tool": "restart_router", "how": "the restart timed out"}],
    "situations": ["My internet is down"],
}
REPLACEMENT = {
    "problem": "The router shows E-417.",
    "worked": [{"tool": "replace_router", "how": "a new router was sent"}],
    "failed": [{"tool": "update_firmware", "how": ""}],
}


def teacher(lesson=None, *, relation=None, is_safe=lambda part: True):
    """By default a ticket's lesson follows its tools, and lessons that differ disagree."""

    def script(messages):
        request = json.loads(messages[-1].text)
        if "ticket" in request:
            answer = lesson or (REPLACEMENT if "replace_router" in str(request) else FIRMWARE)
            answer = answer(request) if callable(answer) else answer
        elif "parts" in request:
            parts = request["parts"]
            answer = {
                "parts": [
                    {"id": p["id"], "supported": True, "unsafe": not is_safe(p)} for p in parts
                ]
            }
        elif "known" in request:
            answer = {"id": "k1", "relation": relation or "corrects"}
        else:
            answer = {"notes": [{"id": note["id"]} for note in request["new_notes"]]}
        return json.dumps(answer)

    return ScriptedChatModel(script=script)


def ticket(store, namespace, thread_id="t1", *, replaced=False, **options):
    """Two turns in which E-417 is solved."""
    steps = [
        Step("restart_router", "{}", "Error: the restart timed out", failed=True),
        Step("update_firmware", "{}", "Installed the new firmware"),
        *([Step("replace_router", "{}", "A new router was sent")] if replaced else []),
    ]
    said = {"thread_id": thread_id, **options}
    return [
        store.remember(namespace, "My router shows E-417", reply="Let me look.", **said),
        store.remember(namespace, "Go ahead and fix it", reply="It is done.", steps=steps, **said),
    ]


def learned(store, namespace, thread_id="t1", **options):
    turns = ticket(store, namespace, thread_id, **options)
    store.learn(namespace, thread_id, into=LESSONS)
    assert store.flush(30)
    return turns


def lessons(store):
    return list(store.notes(LESSONS))
