"""The benchmark's measures, and its command on a made-up conversation in each format."""

import json

import pytest

from benchmarks import recall as benchmark
from benchmarks.datasets import load_tickets
from benchmarks.measures import bleu1, evidence_recall, f1
from benchmarks.memories import ABLATIONS

MESSAGES = ["Did you ever run a marathon?", "Yes, in Bergen!", "I play the trombone in a band"]


@pytest.fixture
def locomo(tmp_path):
    turns = [
        {"speaker": ["Bo", "Cy"][n % 2], "dia_id": f"D1:{n + 1}", "text": text}
        for n, text in enumerate(MESSAGES)
    ]
    asked = {"question": "Where was the marathon?", "answer": "Bergen"}
    sample = {
        "sample_id": "made-up",
        "conversation": {"session_1_date_time": "1:56 pm on 8 May, 2023", "session_1": turns},
        "qa": [
            {**asked, "evidence": ["D:1:01; D1:2"], "category": 1},
            {**asked, "evidence": ["D1:3"], "category": 5},
            {**asked, "evidence": [], "category": 4},
        ],
    }
    (path := tmp_path / "locomo.json").write_text(json.dumps([sample]))
    return str(path)


@pytest.fixture
def beam(tmp_path):
    said = {"role": "user", "id": 0, "time_anchor": "May-08-2023"}
    turn = [{**said, "content": f"{MESSAGES[2]} ->-> 1,1"}, {"role": "assistant", "content": "Ok"}]
    asked = [{"question": "Which instrument do I play?", "source_chat_ids": {"first": [0, 1]}}]
    (questions := tmp_path / "1/probing_questions").mkdir(parents=True)
    (tmp_path / "1/chat.json").write_text(json.dumps([{"batch_number": 1, "turns": [turn]}]))
    by_category = {"information_extraction": asked, "summarization": asked}
    (questions / "probing_questions.json").write_text(json.dumps(by_category))
    return str(tmp_path)


def printed_rows(capsys):
    lines = capsys.readouterr().out.splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_evidence_needs_most_of_its_triples():
    message = "one two three four five six seven"
    assert evidence_recall([message], "One, two three four five six!") == 1
    assert evidence_recall([message], "one two three four five") == 0
    assert evidence_recall(["Me too", "no"], "me too, nobody") == 0.5


def test_answer_scores():
    assert (f1("in Bergen", "Bergen"), bleu1("in Bergen", "Bergen")) == (pytest.approx(2 / 3), 0.5)
    assert bleu1("Bergen", "in Bergen") == pytest.approx(0.368, abs=0.001)
    assert (f1("", "Bergen"), bleu1("", "Bergen")) == (0, 0)


def test_retrieval_with_peers_and_ablations(locomo, beam, capsys):
    benchmark.main(["--locomo", locomo, "--beam", beam, "--peers", "--ablations"])
    rows = printed_rows(capsys)
    assert ["langgraph-amem: multi-hop", "1", "1.000", "1.000"] in rows
    assert {row[0] for row in rows if row} >= set(ABLATIONS)
    assert ["no thread order: multi-hop", "1", "0.500", "0.500"] in rows
    assert ["langgraph-amem: information_extraction", "1", "1.000", "1.000"] in rows
    assert rows.count(["vector store, whole turns", "1", "1.000", "1.000"]) == 2


def test_a_tickets_ending_is_its_last_action_that_worked(tmp_path):
    def call(name, result):
        function = {"name": name, "arguments": '{"reservation_id": "AB12"}'}
        return [
            {"role": "assistant", "tool_calls": [{"id": name, "function": function}]},
            {"role": "tool", "tool_call_id": name, "name": name, "content": result},
        ]

    messages = [
        {"role": "user", "content": "Cancel my trip"},
        *call("cancel_trip", "{}"),
        *call("send_voucher", "Error: not allowed"),
        {"role": "assistant", "content": "Your trip has been cancelled."},
        {"role": "user", "content": "###STOP###"},
    ]
    runs = [{"task_id": 0, "trial": trial, "traj": messages} for trial in range(4)]
    (path := tmp_path / "runs.json").write_text(json.dumps(runs))
    customer = load_tickets(path)[0]
    again, by_id = customer.questions
    assert (len(customer.turns), again.text, "AB12" in by_id.text) == (1, "Cancel my trip", True)
    blocks = ["cancel_trip(AB12)", "your trip has been cancelled", "cancel_trip\nAB12"]
    assert [again.score(block) for block in blocks] == [1, 1, 0]
