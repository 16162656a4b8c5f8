"""Checking and redacting the arguments of `recall`."""

from collections.abc import Collection, Mapping, Sequence, Set
from datetime import UTC, datetime
from typing import Any

from ..model import filters, limits
from ..model.record import Namespace
from ..recall.result import Request, TokenCounter
from ..recall.tokens import count_tokens
from .building import redacted
from .options import Options

DEFAULT_MAX_TOKENS = 1_500


def recall_request(
    options: Options,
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
) -> Request:
    if isinstance(recent, str) or isinstance(exclude, str):
        raise TypeError("recent and exclude each take a list of strings, not one string.")
    if now is not None and not isinstance(now, datetime):
        raise TypeError(f"now must be a datetime, not {type(now).__name__}.")
    if filter is not None:
        filters.check(filter)
    own = limits.check_namespace(namespace)
    return Request(
        namespace=own,
        query=redacted(query, "query", options),
        max_tokens=limits.check_count(max_tokens, "max_tokens"),
        count=token_counter or count_tokens,
        now=now if now and now.tzinfo else (now or datetime.now(UTC)).replace(tzinfo=UTC),
        recent=[redacted(message, "A recent message", options) for message in recent],
        exclude=exclude if isinstance(exclude, Set) else frozenset(exclude),
        opens_thread=not (recent or exclude),
        shared=[n for n in dict.fromkeys(map(limits.check_namespace, shared)) if n != own],
        filter=filter,
    )
