"""What one run may read from memory and write to it."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime

from ..model import clock, filters, limits
from ..model.record import Namespace
from .identity import UserResolver, find_user, setting

log = logging.getLogger("langgraph_amem")


@dataclass(frozen=True, slots=True)
class Scope:
    """Whose memory a run uses, and how. A `scope=` function returns one for each turn.

    Args:
        namespace: Where the turn's note is written, and the first place that is read.
        shared: Other namespaces to read, inside the same budget.
        filter: Which notes may be recalled, as in `AMemStore.recall`.
        metadata: JSON to store with the turn's note, where a later filter can find it.
        timezone: The user's IANA time zone, such as `"America/Los_Angeles"`. The default is UTC.
        recall: False gives the model no memory, and turns `search_memory` off.
        remember: False stores nothing, and turns `save_memory` and `forget_memory` off.

    Example:
        def scope(runtime, config):
            context = runtime.context
            namespace = ("tenants", context.tenant, *user_namespace(context.user_id))
            return Scope(namespace, remember=not context.incognito)
    """

    namespace: Namespace
    _: KW_ONLY
    shared: Sequence[Namespace] = ()
    filter: Mapping[str, Any] | None = None
    metadata: Mapping[str, Any] | None = None
    timezone: str | None = None
    recall: bool = True
    remember: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "namespace", limits.check_namespace(self.namespace))
        object.__setattr__(self, "shared", tuple(map(limits.check_namespace, self.shared)))
        if self.filter is not None:
            filters.check(self.filter)
        if self.metadata is not None:
            limits.dump_json(self.metadata, "metadata")
        if self.timezone is not None and not _is_zone(self.timezone):
            raise ValueError(
                f'timezone must be an IANA name such as "Europe/Oslo", not {self.timezone!r:.80}.'
            )


ScopeResolver = Callable[[Runtime[Any], RunnableConfig], Scope | None]
SharedNamespaces = Sequence[Namespace] | Callable[[Runtime[Any]], Sequence[Namespace]]
GUEST = Scope(("guest",), recall=False, remember=False)  # Its namespace is never touched.


class ScopeSource:
    """Finds a run's scope from the options `scope=`, `user_id=` and `shared=`."""

    def __init__(
        self, scope: ScopeResolver | None, user_id: UserResolver | None, shared: SharedNamespaces
    ) -> None:
        if user_id is not None and not callable(user_id):
            raise TypeError(
                "user_id takes a function of (runtime, config). To name a user, pass "
                'context={"user_id": ...} to invoke.'
            )
        if scope is not None and not callable(scope):
            raise TypeError("scope takes a function of (runtime, config) that returns a Scope.")
        if scope is not None and (user_id is not None or shared):
            raise ValueError(
                "scope= excludes user_id= and shared=. Return Scope(user_namespace(user_id), "
                "shared=[...]) from the scope function instead."
            )
        self._scope, self._user_id = scope, user_id
        self.function = scope or user_id  # The application's own way to choose, if it has one.
        self._shared = shared if callable(shared) else list(map(limits.check_namespace, shared))

    def find(
        self,
        runtime: Runtime[Any],
        config: RunnableConfig,
        otherwise: Namespace | None = None,
    ) -> Scope:
        """`otherwise` is the user of a run that names none."""
        if self._scope is None:
            namespace = find_user(runtime, config, self._user_id, otherwise)
            return GUEST if namespace is None else self.around(namespace, runtime, config)
        found = self._scope(runtime, config)
        if not isinstance(found, Scope | None):
            raise TypeError(
                f"The scope function must return a Scope or None, not a {type(found).__name__}."
            )
        return found or GUEST

    def around(self, namespace: Namespace, runtime: Runtime[Any], config: RunnableConfig) -> Scope:
        """Return the scope of a user whose namespace is already known."""
        zone = setting(runtime, config, "timezone")
        if zone is not None and not _is_zone(str(zone)):
            # The application may keep this field for another purpose, so the turn goes on.
            log.warning("The timezone %.80r is not an IANA name, so memory uses UTC.", zone)
            zone = None
        shared = self._shared(runtime) if callable(self._shared) else self._shared
        return Scope(namespace, shared=shared, timezone=None if zone is None else str(zone))


def is_same(one: Scope, other: Scope) -> bool:
    """Whether words that are said in the two are stored in the same place, in the same way."""
    return _home(one) == _home(other) and one.remember == other.remember


def is_within(scope: Scope, bounds: Scope) -> bool:
    """Whether `scope` reads and writes nothing that `bounds` does not."""
    return (
        _home(scope) == _home(bounds)
        and set(scope.shared) <= set(bounds.shared)
        and scope.recall <= bounds.recall
        and scope.remember <= bounds.remember
    )


def narrowed(scope: Scope, other: Scope) -> Scope:
    """Return `scope`, without the recalling or the remembering that `other` turns off."""
    recall, remember = scope.recall and other.recall, scope.remember and other.remember
    return dataclasses.replace(scope, recall=recall, remember=remember)


def _home(scope: Scope) -> object:
    return scope.namespace, filters.canonical(scope.filter), _plain(scope.metadata or {})


def local_time(scope: Scope, micros: int) -> datetime:
    zone = ZoneInfo(scope.timezone) if scope.timezone else UTC
    return clock.to_datetime(micros).astimezone(zone)


def as_data(scope: Scope) -> dict[str, Any]:
    """Return the arguments that rebuild a scope, in a form that a checkpoint can hold."""
    return {field.name: _plain(getattr(scope, field.name)) for field in dataclasses.fields(scope)}


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple | list) else value


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        return False
    return True
