"""Scripted models for the worker."""

import json

from langchain_core.messages import AIMessage

from langgraph_amem.testing import ScriptedChatModel
from langgraph_amem.text.words import stems

USAGE = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}


def evolver(propose=lambda shown: {}, *, supports=None, conflict=None, digest=None, rest=None):
    """The worker's model, scripted one note at a time.

    Args:
        propose: Is called for each note of a stretch, and returns that note's card. It gets the
            `new_note`, the `older_notes`, the `known_facts` and the `tags_in_use`, as they would be
            if the earlier notes of the stretch had been evolved already.
        supports: Says whether the second look accepts a claim. By default it does.
        conflict: Says whether a new fact ends an old one. By default it does.
        digest: Gets the whole request, with one thread's `id` and `earlier_digest`, and returns
            that thread's digest.
        rest: Gives what still holds of an old fact that a new one ends. By default nothing does.
    """

    def script(messages):
        request = json.loads(messages[-1].text)
        if "new_notes" in request:
            wanted = request["digest_wanted"] if digest else ()
            digests = [{"id": each["id"], "text": digest(request | each)} for each in wanted]
            answer = {"notes": _cards(request, propose), "digests": digests}
        else:
            answer = _verdicts(request, supports or _yes, conflict or _yes, rest)
        return AIMessage(json.dumps(answer), usage_metadata=USAGE)

    return ScriptedChatModel(script=script)


def fact_finder(*rules, standing=True, conflict=None):
    """Proposes the (quote, fact, subject) of each rule whose quote is in the note.

    Like a poor LLM, it claims that each fact replaces every known fact. Its second look agrees if
    the two have one subject or, where no rule names the subject, a word in common.
    """
    subjects = {fact: subject for _, fact, subject in rules}

    def propose(shown):
        known = [fact["id"] for fact in shown["known_facts"]]
        found = [rule for rule in rules if rule[0] in shown["new_note"]["text"]]
        return {
            "facts": [
                {"quote": q, "fact": f, "subject": s, "standing": standing, "replaces": known}
                for q, f, s in found
            ]
        }

    def same_subject(old, new):
        if old in subjects and new in subjects:
            return subjects[old] == subjects[new]
        ours, theirs = (stems(f"{fact} {subjects.get(fact, '')}") for fact in (old, new))
        return bool(ours & theirs - stems("user"))

    return evolver(propose, conflict=conflict or same_subject)


def _yes(*texts):
    return True


def _cards(request, propose):
    cards, older = [], [*request["before"], *request["older_notes"]]
    facts, tags = request["known_facts"], request["tags_in_use"]
    for note in request["new_notes"]:
        shown = {"new_note": note, "older_notes": older, "known_facts": facts, "tags_in_use": tags}
        card = {"id": note["id"], **propose(shown)}
        cards.append(card)
        older = older if note.get("stated") else [note, *older]
        facts = [*facts, note] if note.get("stated") or card.get("facts") else facts
    return cards


def _verdicts(request, supports, conflict, rest):
    claims = (claim for turn in request["turns"] for claim in turn["claims"])
    return {
        "claims": [{"id": claim["id"], "supported": supports(claim["claim"])} for claim in claims],
        "pairs": [
            {
                "id": pair["id"],
                "old_still_holds": not conflict(pair["old"], pair["new"]),
                "rest": rest and rest(pair["old"]),
            }
            for pair in request["pairs"]
        ],
    }
