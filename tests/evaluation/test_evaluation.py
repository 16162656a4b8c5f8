import json

import pytest
from langchain_core.messages import AIMessage

from langgraph_amem import evaluate, export_store, import_history, user_namespace
from langgraph_amem.cli import main
from langgraph_amem.evaluation.judging import wilson_interval
from langgraph_amem.testing import InstantEmbeddings, ScriptedChatModel
from tests.support.fakes import WordEmbeddings

TURNS = [
    ("I am severely allergic to shellfish.", "I will keep that in mind."),
    ("My router is a Netgear R7000 <script>alert(1)</script>", "Thanks."),
    ("Which shellfish dishes must I avoid in Lisbon?", "Avoid the cataplana."),
    ("My router drops the connection again.", "Try the latest firmware."),
]
CASES = [
    {"query": "What am I allergic to?", "expect": ["allergic to  SHELLFISH"]},
    {"query": "Which router do I have?", "expect": ["R7000"], "reject": ["Linksys"]},
    {"query": "Which router <b>is</b> it?", "expect": ["Zyxel"], "reject": ["R7000"]},
    {"query": "hello", "reject": ["shellfish"]},
]


def history(turns=TURNS, **fields):
    return [
        {
            "role": role,
            "content": text,
            "thread_id": f"t{day}",
            "timestamp": f"2025-03-{day:02}T10:00:00Z",
            **fields,
        }
        for day, turn in enumerate(turns, 1)
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]


def written(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def quickly(source, **options):
    return evaluate(source, embeddings=InstantEmbeddings(), **options)


def test_cases_are_scored_for_each_kind_of_memory():
    steps = []
    report = evaluate(history(), cases=CASES, progress=lambda *step: steps.append(step))
    none, plain, ours = report.scores
    assert [(s.memory, s.hits) for s in report.scores] == [
        ("no memory", 1),
        ("vector store", 2),
        ("langgraph-amem", 3),
    ]
    assert none.tokens == 0 < ours.tokens < plain.tokens
    assert list(ours.hits_by_budget) == [187, 375, 750, 1500, 3000]
    [miss] = ours.misses
    assert (miss.missing, miss.unwanted) == (("Zyxel",), ("R7000",))
    assert "No note holds this text" in str(report)
    assert steps[-1][0] == steps[-1][1]
    page = report.to_html()
    assert page.count("<polyline") == 3
    assert "alert(1)" in page
    assert "<script" not in page
    assert "<b>" not in page


def test_a_miss_says_where_its_note_fell_out():
    [miss] = quickly(history(), cases=CASES[1:2], max_tokens=5).scores[-1].misses
    assert "budget" in miss.why[0]


def test_a_store_or_its_export_is_a_history(open_store, tmp_path, caplog):
    store = open_store(embeddings=WordEmbeddings())
    import_history(store, history(user_id="al"))
    export_store(store, tmp_path / "export.jsonl")
    for source in (store, tmp_path / "export.jsonl"):
        assert quickly(source, cases=CASES[:2]).hit_share == 1
    assert not caplog.records


def test_users_are_kept_apart():
    both = history(TURNS[:1], user_id="al") + history(TURNS[1:2], user_id="bo")
    with pytest.raises(ValueError, match=r"several users.*'al', 'bo'"):
        quickly(both, cases=CASES)
    with pytest.raises(ValueError, match="nothing for 'cy'"):
        quickly(both, cases=CASES, namespace=user_namespace("cy"))
    assert quickly(both, cases=CASES[:2], namespace=user_namespace("al")).hit_share == 0.5
    owned = [CASES[0] | {"user": "al"}, CASES[1] | {"user": "bo"}]
    assert quickly(both, cases=owned).hit_share == 1


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ({"query": "x", "expected": ["y"]}, "Case 1.*no field 'expected'"),
        ({"expect": ["y"]}, 'no "query"'),
        ({"query": "x", "expect": [""]}, "none of them empty"),
        ("x", "expected a case"),
    ],
)
def test_a_bad_case_is_named(case, cause):
    with pytest.raises(ValueError, match=cause):
        quickly(history(), cases=[case])


def judged_by(verdict):
    """A model that answers with what it was given, and judges by `verdict(first, second)`."""

    def script(messages):
        if "Winner" in messages[0].text:
            shown = json.loads(messages[-1].text)
            answer = f"Because. **Winner:** {verdict(shown['first'], shown['second'])}"
        else:
            answer = messages[-1].text
        usage = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}
        return AIMessage(answer, usage_metadata=usage)

    return ScriptedChatModel(script=script)


def test_turns_are_answered_from_what_was_known_by_then():
    model = judged_by(lambda first, second: "first" if "<memory>" in first else "second")
    calls_before = []
    report = quickly(
        history(TURNS[:3]),
        model=model,
        turns=1,
        on_estimate=lambda cost: calls_before.append(len(model.prompts)),
    )
    assert calls_before == [0]
    assert [(c.against, c.wins, c.ties, c.losses) for c in report.comparisons] == [
        ("no memory", 1, 0, 0),
        ("vector store", 1, 0, 0),
    ]
    prompts = [" ".join(message.text for message in prompt) for prompt in model.prompts]
    assert sum("severely allergic" in prompt for prompt in prompts[:3]) == 2
    assert not any("cataplana" in prompt or "vector store" in prompt for prompt in prompts)
    assert (report.estimate.calls, report.cost.calls, report.cost.input_tokens) == (7, 7, 70)


@pytest.mark.parametrize(("verdict", "field"), [("first", "ties"), ("neither", "unjudged")])
def test_a_judge_that_goes_by_position_or_says_nothing_decides_nothing(verdict, field):
    report = quickly(history(), model=judged_by(lambda first, second: verdict), turns=2)
    assert getattr(report.comparisons[1], field) == 2
    assert "no clear difference" in str(report)


def test_a_model_that_never_works_is_an_error():
    with pytest.raises(PermissionError):
        quickly(history(), model=ScriptedChatModel(replies=[PermissionError()] * 3))


def test_the_interval_is_wilsons():
    assert wilson_interval(8, 10) == pytest.approx((0.490, 0.943), abs=0.001)


def test_the_command_fails_under_its_threshold(tmp_path, capsys):
    command = ["evaluate", written(tmp_path / "history.jsonl", history()), "--user", "al"]
    command += ["--cases", written(tmp_path / "cases.jsonl", CASES)]
    assert main([*command, "--min-hits", "0.75", "--json", "--html", str(tmp_path / "r.html")]) == 0
    assert json.loads(capsys.readouterr().out)["hit_share"] == 0.75
    assert "<svg" in (tmp_path / "r.html").read_text()
    assert main([*command, "--min-hits", "0.8"]) == 1
    printed = capsys.readouterr()
    assert "3 of 4" in printed.out
    assert "below --min-hits 0.8" in printed.err


def test_the_command_estimates_without_calling(tmp_path, capsys):
    (tmp_path / "m.py").write_text(
        "from langgraph_amem.testing import ScriptedChatModel\n"
        "model = ScriptedChatModel(replies=[RuntimeError('called')] * 3)"
    )
    source = written(tmp_path / "history.jsonl", history())
    assert main(["evaluate", source, "--model", f"{tmp_path}/m.py:model", "--dry-run"]) == 0
    assert "about 21 LLM calls" in capsys.readouterr().out
