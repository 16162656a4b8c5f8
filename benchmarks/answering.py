"""Answer quality with a real LLM, with and without links and evolution, as in the A-MEM paper."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from statistics import mean

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage

from langgraph_amem import AMemStore

from .datasets import Conversation
from .measures import bleu1, f1
from .memories import ablated, recall, remembered
from .retrieval import ALL

INSTRUCTIONS = (
    "Answer the question from the memory below, in as few words as you can, using its exact "
    "words where possible. Work out relative dates from the date above each note.\n\n"
)
EVOLVED, PLAIN = "links and evolution", "neither"


class Trial:
    """One arm of the comparison. With `evolve` off, no LLM sees a note and no link is followed."""

    def __init__(self, model: BaseChatModel, budget: int, *, evolve: bool) -> None:
        self.name = EVOLVED if evolve else PLAIN
        self._model, self._budget, self._evolve = model, budget, evolve
        self.scores: dict[str, list[tuple[float, float, int]]] = defaultdict(list)
        self.usage: Counter[str] = Counter()

    def run(self, conversation: Conversation) -> None:
        with remembered(conversation, llm=self._model if self._evolve else None) as store:
            status = store.status()
            self.usage["Evolution calls"] += status.llm_calls
            self.usage["Evolution tokens"] += status.input_tokens + status.output_tokens
            self.usage["Failed notes"] += status.failed
            with nullcontext() if self._evolve else ablated("no links"):
                self._answer(store, conversation)

    def _answer(self, store: AMemStore, conversation: Conversation) -> None:
        for question in conversation.questions:
            memory = recall(store, question.text, self._budget)
            prompt = [SystemMessage(INSTRUCTIONS + memory.text), HumanMessage(question.text)]
            answer = self._model.invoke(prompt)
            self.usage["Answer calls"] += 1
            self.usage["Answer tokens"] += (answer.usage_metadata or {}).get("total_tokens", 0)
            score = (*(m(answer.text, question.answer) for m in (f1, bleu1)), memory.tokens)
            self.scores[ALL].append(score)
            self.scores[question.category].append(score)


def compare(
    model: BaseChatModel, conversations: Sequence[Conversation], budget: int
) -> list[list[list[str]]]:
    """A table of answer quality, and one of what the LLM was used for."""
    quality = [["Memory", "Category", "Questions", "F1", "BLEU-1", "Memory tokens"]]
    usage = []
    for trial in (Trial(model, budget, evolve=True), Trial(model, budget, evolve=False)):
        for conversation in conversations:
            trial.run(conversation)
        for category, scores in trial.scores.items():
            overlap, bleu, tokens = map(mean, zip(*scores, strict=True))
            figures = [str(len(scores)), f"{overlap:.3f}", f"{bleu:.3f}", f"{tokens:,.0f}"]
            quality.append([trial.name, category, *figures])
        usage.append([trial.name, *(f"{count:,}" for count in trial.usage.values())])
    return [quality, [["Memory", *trial.usage], *usage]]
