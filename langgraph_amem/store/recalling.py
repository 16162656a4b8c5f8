"""The part of `AMemStore` that recalls."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from .. import tracing
from ..model.record import Namespace
from ..portal import threaded
from ..recall import pipeline
from ..recall.profile import profile
from ..recall.result import Recall, TokenCounter
from .base import ItemStore
from .requests import DEFAULT_MAX_TOKENS, recall_request


class Recalling(ItemStore):
    def recall(
        self,
        namespace: Namespace,
        query: str,
        *,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        token_counter: TokenCounter | None = None,
        recent: Sequence[str] = (),
        exclude: Collection[str] = (),
        shared: Sequence[Namespace] = (),
        now: datetime | None = None,
        filter: Mapping[str, Any] | None = None,
    ) -> Recall:
        """Return the notes that bear on a message, as a block of text for the prompt.

        It makes no LLM call. While the embedder is down, it finds notes by their keywords.

        Args:
            namespace: Whose notes to search, usually `user_namespace(user_id)`.
            query: The user's message: a question, a request or a remark.
            max_tokens: The most that the whole block may take.
            token_counter: Counts a text's tokens. The default is an estimate that errs high.
            recent: The user's earlier messages in this thread, oldest first, for follow-ups.
            exclude: Keys of the notes to leave out, such as those that the model can already see.
            shared: Other namespaces to read, inside the same budget.
            now: The present time, in the user's zone. It sets today's date in the block, and
                what "yesterday" means in the query. The default is the time in UTC.
            filter: Which notes may be shown, in `search`'s filter language. The fields are
                `kind`, `thread_id`, `speaker`, `at` and `metadata`.

        Example:
            ```python
            found = store.recall(
                user_namespace("al"), "Find me a restaurant", filter={"metadata.channel": "web"}
            )
            print(found.text)
            ```
        """
        engine = self._engine
        request = recall_request(
            engine.options,
            namespace,
            query,
            max_tokens=max_tokens,
            token_counter=token_counter,
            recent=recent,
            exclude=exclude,
            shared=shared,
            now=now,
            filter=filter,
        )
        with tracing.span("recall", request.namespace) as span:
            result = pipeline.recall(engine.records, request, engine.options.reranker)
            notes = [(hit.note, hit.score) for hit in result.hits]
            with_text = engine.options.trace_text
            tracing.describe_recall(
                span, request.query, result.text, result.tokens, notes, with_text=with_text
            )
            return result

    def profile(
        self,
        namespace: Namespace,
        *,
        max_tokens: int = 400,
        token_counter: TokenCounter | None = None,
        filter: Mapping[str, Any] | None = None,
    ) -> Recall:
        """Return who the user is and what they always want, as a block of text for the prompt.

        It holds the pinned and standing notes, and then as many of the current facts as fit. It
        calls neither an LLM nor the embedder. The arguments are those of `recall`.

        Example:
            print(store.profile(user_namespace("al")).text)
        """
        engine = self._engine
        request = recall_request(
            engine.options,
            namespace,
            "",
            max_tokens=max_tokens,
            token_counter=token_counter,
            filter=filter,
        )
        with tracing.span("profile", request.namespace):
            return profile(pipeline.batch_for(engine.records, request), request)

    arecall = threaded(recall)
    aprofile = threaded(profile)
