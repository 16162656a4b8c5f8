"""The suites, read into one shape: conversations of turns, with questions about them."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from langgraph_amem import Step

from .measures import evidence_recall, has_lines, token_counter

LOCOMO_CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}
# These ask for nothing, or for everything, so they have no evidence to retrieve.
BEAM_LEFT_OUT = {"abstention", "event_ordering", "summarization"}
_BEAM_QUESTIONS = "probing_questions/probing_questions.json"
BEAM_ANSWER_FIELDS = ("answer", "ideal_answer", "expected_compliance")
START = datetime(2024, 1, 5, tzinfo=UTC)
PEOPLE, PER_TOPIC = 5, 3
BEAM_CHAT = "6"
REMARKS = Path(__file__).with_name("remarks.tsv")  # Model-written.
REMARKS_PER_PERSON = 30
CUSTOMERS, TICKETS_EACH, TRIALS = 4, 6, (0, 2)
ENDINGS = ("cancel_", "update_", "book_", "send_")
BY_ID = "Hi, it's about reservation {}. What did you end up doing?"
LONG_REPLY_CHARS, WHOLE_REPLY_TOKENS = 500, 900
# Each wording quotes the request or gives its gist. The last of each kind has no set phrase.
AGAIN = (
    'Earlier I asked you: "{request}". Please paste your answer again.',
    "What did you tell me when I asked about {gist}? I want all of it.",
    'Can you resend the full reply to "{request}"?',
    "Show me what you wrote on {gist}",
    '"{request}" I have lost the text that came back for this.',
)
POINT = (
    'What was point {number} of your answer to "{request}"?',
    "When I asked about {gist}, what did you put as number {number}?",
    '"{request}" Item {number} on that list, please.',
)
DETAIL = ("What did you say about {detail}?", "Tell me about {detail}")


@dataclass(frozen=True)
class Turn:
    text: str
    thread_id: str
    at: datetime
    speaker: str | None = None
    reply: str | None = None
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Question:
    text: str
    category: str
    answer: str
    evidence: tuple[str, ...]

    def score(self, block: str) -> float:
        """The share of what the question needs that is in the block."""
        return evidence_recall(self.evidence, block)


@dataclass(frozen=True)
class Conversation:
    name: str
    turns: tuple[Turn, ...]
    questions: tuple[Question, ...]


def load_locomo(path: Path) -> list[Conversation]:
    """Read a LoCoMo JSON file."""
    return [_locomo_conversation(sample) for sample in read_json(path)]


def load_beam(path: Path) -> list[Conversation]:
    """Read a folder that holds one folder for each BEAM chat."""
    return [beam_conversation(chat.parent) for chat in sorted(path.glob("*/chat.json"))]


def shortened(conversation: Conversation, turns: int | None, questions: int | None) -> Conversation:
    """Its first turns, and the first of the questions that those can answer."""
    kept = conversation.turns[:turns]
    said = "\n".join(f"{turn.text}\n{turn.reply or ''}" for turn in kept)
    answerable = [q for q in conversation.questions if all(e.strip() in said for e in q.evidence)]
    return Conversation(conversation.name, kept, tuple(answerable[:questions]))


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _locomo_conversation(sample: dict[str, Any]) -> Conversation:
    meetings = sample["conversation"]
    turns, texts = [], {}
    for thread in filter(re.compile(r"session_\d+").fullmatch, meetings):
        at = datetime.strptime(meetings[f"{thread}_date_time"], "%I:%M %p on %d %B, %Y")
        for message in meetings[thread]:
            texts[_locomo_ids(message["dia_id"])[0]] = message["text"]
            text = f"{message['text']} {message.get('blip_caption', '')}".strip()
            turns.append(Turn(text, thread, at.replace(tzinfo=UTC), speaker=message["speaker"]))
    questions = []
    for item in sample["qa"]:
        ids = dict.fromkeys(_locomo_ids(" ".join(item["evidence"])))
        evidence = tuple(texts[id_] for id_ in ids if id_ in texts)
        category = LOCOMO_CATEGORIES.get(item["category"])
        if category and evidence:
            questions.append(Question(item["question"], category, str(item["answer"]), evidence))
    return Conversation(sample["sample_id"], tuple(turns), tuple(questions))


def _locomo_ids(text: str) -> list[tuple[int, int]]:
    """Read message ids, malformed ones included: `D8:6; D9:17`, `D:11:26`, `D30:05`."""
    return [(int(meeting), int(turn)) for meeting, turn in re.findall(r"D:?(\d+):(\d+)", text)]


def beam_conversation(folder: Path) -> Conversation:
    turns = dict(_beam_turns(read_json(folder / "chat.json")))
    questions = []
    for category, items in read_json(folder / _BEAM_QUESTIONS).items():
        for item in [] if category in BEAM_LEFT_OUT else items:
            ids = dict.fromkeys(_flatten(item.get("source_chat_ids") or []))
            evidence = tuple(turns[id_].text for id_ in ids if id_ in turns)
            answer = next((item[field] for field in BEAM_ANSWER_FIELDS if field in item), "")
            if evidence:
                questions.append(Question(item["question"], category, str(answer), evidence))
    return Conversation(f"beam-{folder.name}", tuple(turns.values()), tuple(questions))


def load_rubrics(path: Path) -> list[Conversation]:
    """BEAM's questions of every kind, with the turns they rest on, and the rubric as answer."""
    conversations = []
    for chat in sorted(path.glob("*/chat.json")):
        turns, questions = dict(_beam_turns(read_json(chat))), []
        for kind, items in read_json(chat.parent / _BEAM_QUESTIONS).items():
            for item in items:
                # A reply's id follows that of its message.
                ids = {i - (i not in turns) for i in _flatten(item.get("source_chat_ids") or [])}
                if evidence := tuple(turns[id_].text for id_ in sorted(ids & turns.keys())):
                    rubric = " ".join(each.split(":", 1)[-1] for each in item["rubric"])
                    questions.append(Question(item["question"], kind, rubric, evidence))
        name = f"beam-{chat.parent.name}"
        conversations.append(Conversation(name, tuple(turns.values()), tuple(questions)))
    return conversations


def _beam_turns(batches: list[dict[str, Any]]) -> Iterator[tuple[int, Turn]]:
    at = datetime.fromtimestamp(0, UTC)
    for batch in batches:
        messages = [message for exchange in batch["turns"] for message in exchange]
        for message, following in zip(messages, [*messages[1:], None], strict=True):
            if anchor := message.get("time_anchor"):
                at = datetime.strptime(anchor, "%B-%d-%Y").replace(tzinfo=UTC)
            if message["role"] == "user":
                text = message["content"].split("->->")[0].strip()
                answered = following is not None and following["role"] == "assistant"
                reply = following["content"] if following and answered else None
                yield message["id"], Turn(text, f"batch_{batch['batch_number']}", at, reply=reply)


def _flatten(ids: Any) -> list[int]:
    if isinstance(ids, int):
        return [ids]
    groups = ids.values() if isinstance(ids, dict) else ids
    return [id_ for group in groups for id_ in _flatten(group)]


def load_requests(prefeval: Path, beam: Path) -> list[Conversation]:
    """Five people with the same history, each with 30 of PrefEval's preferences of their own."""
    topics = [read_json(path) for path in sorted(prefeval.glob("explicit_preference/*.json"))]
    people = [
        [
            (item["preference"], item["question"])
            for t in topics
            for item in t[n::PEOPLE][:PER_TOPIC]
        ]
        for n in range(PEOPLE)
    ]
    past = history(prefeval, beam)
    return [_person(f"requests-{n}", past, pairs, "request") for n, pairs in enumerate(people)]


def load_remarks(past: Sequence[Turn], name: str = "remarks") -> list[Conversation]:
    """Remarks that hardly share a word with the memory that they need, set in a given history."""
    with REMARKS.open(encoding="utf-8") as file:
        _, *rows = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
    pairs = [(said, remark) for said, remark in rows]
    starts = range(0, len(pairs), REMARKS_PER_PERSON)
    return [
        _person(f"{name}-{n}", past, pairs[start : start + REMARKS_PER_PERSON], "remark")
        for n, start in enumerate(starts)
    ]


def history(prefeval: Path, beam: Path) -> list[Turn]:
    """One of BEAM's chats, and PrefEval's real chats two weeks apart."""
    turns = list(beam_conversation(beam / BEAM_CHAT).turns)
    for number, chat in enumerate(read_json(prefeval / "filtered_inter_turns.json")):
        messages, at = chat["conversation"], START + timedelta(weeks=2 * number)
        for said, answer in zip(messages[::2], messages[1::2], strict=True):
            turns.append(Turn(said["content"], f"chat-{number}", at, reply=answer["content"]))
    return turns


def _person(
    name: str, past: Sequence[Turn], pairs: Sequence[tuple[str, str]], category: str
) -> Conversation:
    told = (
        Turn(said, f"told-{n}", START + timedelta(days=5 * n), past[0].speaker, "Understood.")
        for n, (said, _) in enumerate(pairs)
    )
    questions = (Question(asked, category, "", (said,)) for said, asked in pairs)
    return Conversation(name, (*past, *told), tuple(questions))


@dataclass(frozen=True)
class TicketQuestion(Question):
    """Its evidence is the reply to the ticket's last action."""

    call: tuple[str, ...]  # The tool's name, and its reservation id if it has one.

    def score(self, block: str) -> float:
        has_call = any(all(part in line for part in self.call) for line in block.splitlines())
        return float(has_call or (bool(self.evidence) and super().score(block) == 1))


def load_tickets(path: Path) -> list[Conversation]:
    """Customers with six tickets each, who come back with the same problems."""
    runs = {(run["task_id"], run["trial"]): run["traj"] for run in read_json(path)}
    tasks = sorted({task for task, _ in runs})
    customers = []
    for trial in TRIALS:
        for customer in range(CUSTOMERS):
            turns, questions = [], []
            for number, task in enumerate(tasks[customer::CUSTOMERS][:TICKETS_EACH]):
                ticket = ticket_turns(
                    runs[task, trial], f"ticket-{task}", START + timedelta(9 * number)
                )
                turns += ticket
                questions += _ticket_questions(ticket, again=runs[task, trial + 1][0]["content"])
            name = f"tickets-{trial}-{customer}"
            customers.append(Conversation(name, tuple(turns), tuple(questions)))
    return customers


def ticket_turns(messages: list[dict[str, Any]], thread_id: str, at: datetime) -> list[Turn]:
    turns: list[Turn] = []
    arguments = {}
    for message in messages:
        text = (message.get("content") or "").replace("###STOP###", "").strip()
        arguments |= {c["id"]: c["function"]["arguments"] for c in message.get("tool_calls") or ()}
        if message["role"] == "user":
            turns.append(Turn(text, thread_id, at))
        elif message["role"] == "tool":
            given = arguments[message["tool_call_id"]]
            step = Step(message["name"], given, text, text.startswith("Error"))
            turns[-1] = replace(turns[-1], steps=(*turns[-1].steps, step))
        elif text:
            turns[-1] = replace(turns[-1], reply=text)
    return [turn for turn in turns if turn.text]


def _ticket_questions(ticket: list[Turn], again: str) -> Iterator[Question]:
    actions = [
        (turn, step)
        for turn in ticket
        for step in turn.steps
        if step.tool.startswith(ENDINGS) and not step.failed
    ]
    if not actions:
        return
    turn, step = actions[-1]
    reservation = json.loads(step.arguments).get("reservation_id")
    evidence = (turn.reply,) if turn.reply else ()
    call = (step.tool, reservation) if reservation else (step.tool,)
    yield TicketQuestion(again, "the problem again", "", evidence, call)
    if reservation:
        yield TicketQuestion(BY_ID.format(reservation), "by reservation id", "", evidence, call)


@dataclass(frozen=True)
class ReplyQuestion(Question):
    """Its evidence is a whole reply, which counts only with its lines and their indentation."""

    def score(self, block: str) -> float:
        return evidence_recall(self.evidence, block, 0.95) * has_lines(self.evidence[0], block)


def load_replies(past: Sequence[Turn]) -> list[Conversation]:
    """Requests for an earlier reply: all of it, one numbered point, or one point by its words."""
    questions: list[Question] = []
    for n, turn in enumerate(t for t in past if len(t.reply or "") > LONG_REPLY_CHARS):
        reply = turn.reply or ""
        about = {"request": " ".join(turn.text.split())[:300], "gist": _gist(turn.text, 8)}
        if token_counter()(reply) <= WHOLE_REPLY_TOKENS:
            asked = AGAIN[n % len(AGAIN)].format(**about)
            questions.append(ReplyQuestion(asked, "whole, with its lines", "", (reply,)))
        if points := re.findall(r"^(\d+)\. (.{40,})", reply, re.MULTILINE):
            number, point = points[n % len(points)]
            asked = POINT[n % len(POINT)].format(number=number, **about)
            questions.append(Question(asked, "a numbered point", "", (point,)))
            asked = DETAIL[n % len(DETAIL)].format(detail=_gist(point, 5))
            questions.append(Question(asked, "a point by its words", "", (point,)))
    return [Conversation("replies", tuple(past), tuple(questions))]


def _gist(text: str, count: int) -> str:
    """The longest words of a text's opening, in their order."""
    words = list(dict.fromkeys(re.findall(r"\w+", text[:300].lower())))
    longest = sorted(words, key=len, reverse=True)[:count]
    return " ".join(word for word in words if word in longest)
