"""Deciding which of a thread's words belong to a run, and making notes of them."""

import itertools
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langsmith.run_helpers import get_current_run_tree

from .. import tracing
from ..model import clock, limits
from ..store.building import Utterance
from ..text.words import clip
from . import turn as turns
from .identity import thread_of
from .lineage import RESTART
from .run import Run, is_same_user
from .scope import Scope, local_time
from .turn import Turn
from .upstream import is_replay


def boundary(previous: Run | None, scope: Scope, messages: Sequence[BaseMessage]) -> str | None:
    """Return the key of the last user message that belongs to earlier runs.

    A user may add to their own unfinished turn, and a client may answer a tool call in a new run.
    """
    if previous is None:
        return None
    goes_on = not previous.get("ended") or isinstance(messages and messages[-1], ToolMessage)
    if goes_on and is_same_user(previous, scope):
        return previous.get("after")
    return previous.get("request")


def new_turn(run: Run, config: RunnableConfig, messages: Sequence[BaseMessage]) -> Turn | None:
    thread_id, request = thread_of(config), turns.latest_request(messages)
    if not request:
        return None
    taken = [n for n in request if turns.key_of(thread_id, messages, n) == run.get("after")]
    exchange = messages[request.stop :]
    # A run that brings no words from the user must leave the last turn's note as it is.
    is_old = bool(exchange) and (request[-1] in taken or _was_answered(exchange))
    if taken and taken[0] < request[-1]:
        request = range(taken[0] + 1, request.stop)
    *others, remark = turns.remarks_in(thread_id, messages, request)
    is_first = request.start == 0 and (run.get("after") is None or bool(taken))
    follows: str | None = RESTART if is_first and is_replay(config) else run.get("after")
    turn: Turn = {
        **remark,
        "namespace": run["namespace"],
        "thread_id": thread_id,
        "at": clock.now(),
        "steps": {},
        "answer_id": None,
        "others": others,
        "follows": follows,
        "is_old": is_old,
        "forgets": False,
    }
    return turn


def _was_answered(exchange: Sequence[BaseMessage]) -> bool:
    """Whether a system message or a notification came after the model had finished its turn."""
    return any(
        isinstance(before, AIMessage | ToolMessage) and not isinstance(m, AIMessage | ToolMessage)
        for before, m in itertools.pairwise(exchange)
    )


def notes_of(scope: Scope, turn: Turn, reply: str | None) -> list[Utterance]:
    """Return a note for each speaker in the turn. The last speaker's has the reply."""
    run = get_current_run_tree()
    trace_id = str(run.trace_id) if run else tracing.current_trace_id()
    remarks, follows, notes = [*turn.get("others", ()), turn], turn.get("follows"), []
    for offset, remark in enumerate(remarks, start=1 - len(remarks)):
        source = {"message_id": remark["message_id"], "trace_id": trace_id, "follows": follows}
        note = Utterance(
            namespace=scope.namespace,
            text=clip(remark["text"], limits.MAX_TEXT_CHARS) or turns.NO_TEXT,
            reply=clip(reply, limits.MAX_TEXT_CHARS) if reply and remark is turn else None,
            speaker=remark.get("speaker"),
            thread_id=turn["thread_id"],
            at=local_time(scope, turn["at"] + offset),
            key=remark["key"],
            metadata={**(scope.metadata or {}), **{k: v for k, v in source.items() if v}},
            filter=scope.filter,
            steps=turns.steps_of(turn["steps"]) if remark is turn else (),
        )
        notes.append(note)
        follows = remark["key"]
    return notes
