"""The benchmarks that need an LLM run from end to end. A scripted model shows no quality."""

import json

from benchmarks import answering, facts
from langgraph_amem.testing import ScriptedChatModel
from tests.support.evolvers import evolver


def test_answering_scores_each_condition_without_showing_the_reference(
    tmp_path, monkeypatch, capsys
):
    said = {"speaker": "Ana", "dia_id": "D1:1", "text": "I ran my first marathon in Bergen"}
    sample = {
        "sample_id": "one",
        "conversation": {"session_1": [said], "session_1_date_time": "1:00 pm on 8 May, 2023"},
        "qa": [
            {"question": "Where?", "answer": "Bergen town", "evidence": ["D1:1"], "category": 4}
        ],
    }
    (locomo := tmp_path / "locomo.json").write_text(json.dumps([sample]))
    evolve = evolver().script
    model = ScriptedChatModel(script=lambda m: "1. Bergen" if m[-1].text[-1] == "?" else evolve(m))
    monkeypatch.setattr(answering, "load_model", lambda name: model)
    answering.main(["--locomo", str(locomo), "--model", "scripted"])
    printed = capsys.readouterr().out
    assert "no LLM: 1 turns, 0 calls" in printed
    assert "evolved: 1 turns, 1 calls" in printed
    assert printed.count("0.667") == 4
    assert "town" not in repr(model.prompts)


def test_the_codes_own_checks_drop_no_right_fact_of_the_cases():
    cases = [json.loads(line) for line in facts.CASES.read_text("utf-8").splitlines()]
    right = [case for case in cases if case["should_keep"]]

    def propose(shown):
        known = [fact["id"] for fact in shown["known_facts"]]
        own = (case["proposed"] for case in right if case["turn"] == shown["new_note"]["text"])
        return {"facts": [{**fact, "replaces": known} for fact in own]}

    for case, stored in zip(right, facts.stored_facts(evolver(propose), right), strict=True):
        assert case["proposed"]["fact"] in stored
        assert case.get("prior_fact") not in stored
