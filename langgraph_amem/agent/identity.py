"""Who is speaking, and which store holds their memory."""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from langgraph_sdk import Auth
from langgraph_sdk.auth.types import AuthContext, BaseUser, StudioUser

from ..model.limits import check_namespace
from ..model.record import Namespace
from ..store.amem_store import AMemStore

log = logging.getLogger("langgraph_amem")
UserId = str | int | UUID
UserResolver = Callable[[Runtime[Any], RunnableConfig], UserId | None]
_KEY_OWNER = "StudioUser"  # The `kind` of that user, once the server has stored and read a run.
# The escapes use a tilde, because deepagents refuses a percent sign in a label.
_ESCAPES = {character: f"~{ord(character):02X}" for character in "~.*\0"}


def user_namespace(user_id: UserId) -> Namespace:
    """Return the namespace of a user's notes. Any id works, and no two ids share a namespace.

    Args:
        user_id: A string, an integer or a UUID.

    Example:
        store.forget(user_namespace("al@example.com"))
    """
    if isinstance(user_id, bool) or not isinstance(user_id, str | int | UUID):
        raise TypeError(f"A user id is a str, an int or a UUID, not {type(user_id).__name__}.")
    if not str(user_id).strip():
        raise ValueError("The user id is empty. Pass one that is unique to this user.")
    return check_namespace(("memories", str(user_id).translate(str.maketrans(_ESCAPES))))


def unescaped(label: str) -> str:
    """Return the user id behind a label."""
    for character, escape in reversed(_ESCAPES.items()):
        label = label.replace(escape, character)
    return label


def find_user(
    runtime: Runtime[Any],
    config: RunnableConfig,
    resolver: UserResolver | None,
    otherwise: Namespace | None = None,
) -> Namespace | None:
    """Return the user's namespace, or None for a guest, whom the application named as `None`.

    Custom authentication comes first, because a client can put anything in the context. The
    owner of an API key comes last, because all of an application's users share that key.
    `otherwise` is the user of a run that names none.
    """
    if resolver is not None:
        named = resolver(runtime, config)
        return otherwise if named is None else user_namespace(named)
    if user := signed_in(runtime):
        return user_namespace(user.identity)
    if (named := setting(runtime, config, "user_id")) is not None:
        return user_namespace(named)
    places = runtime.context, config.get("configurable")
    if any(isinstance(each, Mapping) and each.get("user_id", "") is None for each in places):
        return None
    if otherwise:
        return otherwise
    if identity := _field(_field(runtime.server_info, "user"), "identity"):
        _warn_of_pooling(identity)
        return user_namespace(identity)
    raise ValueError(
        "Memory needs to know the user, and this run names none. Pass "
        'context={"user_id": ...} or config={"configurable": {"user_id": ...}} to invoke, '
        "or give a function as user_id= or scope=, which returns None for a guest."
    )


def signed_in(runtime: Runtime[Any]) -> BaseUser | None:
    """The user whom the application's own authentication handler returned."""
    user = runtime.server_info.user if runtime.server_info else None
    is_key_owner = _field(user, "kind") == _KEY_OWNER or isinstance(user, StudioUser)
    return user if _field(user, "identity") and not is_key_owner else None


def is_bare(runtime: Runtime[Any], config: RunnableConfig) -> bool:
    """Whether a run says nothing about its user, as a resume need not."""
    return not (signed_in(runtime) or runtime.context or setting(runtime, config, "user_id"))


def guard_store(
    auth: Auth, namespace: Callable[[BaseUser], Namespace | Awaitable[Namespace]] | None = None
) -> None:
    """Keep the LangGraph server's `/store` routes inside the signed-in user's namespace.

    A search or a listing that starts above that namespace is narrowed to it. Any other request
    that leaves it gets a 403.

    Args:
        auth: The `Auth` that `langgraph.json` names. It gets a handler for each store action.
        namespace: A function, sync or async, from the signed-in user to their namespace. Give
            one if `scope=` or `user_id=` chooses it. The default is
            `user_namespace(user.identity)`.

    Example:
        guard_store(auth, lambda user: ("tenants", user["org"], *user_namespace(user.identity)))
    """
    if not isinstance(auth, Auth):
        raise TypeError(f"auth must be a langgraph_sdk.Auth, not {type(auth).__name__}.")
    if namespace is not None and not callable(namespace):
        raise TypeError("namespace takes a function from the signed-in user to their namespace.")

    async def guard(ctx: AuthContext, value: Any) -> bool:
        found = namespace(ctx.user) if namespace else user_namespace(ctx.user.identity)
        own = check_namespace(await found if inspect.isawaitable(found) else found)
        asked = tuple(value["namespace"] or ())
        if ctx.action == "list_namespaces":  # Only here does "*" stand for any label.
            if "*" in own:
                return False
            asked = tuple(own[n] if x == "*" and n < len(own) else x for n, x in enumerate(asked))
        if ctx.action in ("search", "list_namespaces") and asked == own[: len(asked)]:
            asked = own
        value["namespace"] = asked
        return asked[: len(own)] == own

    # The server runs only the most specific handler, so each action gets its own.
    auth.on.store(actions=("get", "put", "delete", "search", "list_namespaces"))(guard)


def setting(runtime: Runtime[Any], config: RunnableConfig, name: str) -> Any:
    """Look a value up in the run's context, and then in `configurable`."""
    found = _field(runtime.context, name), _field(config.get("configurable"), name)
    return next((each for each in found if each not in (None, "")), None)


@functools.lru_cache
def _warn_of_pooling(identity: str) -> None:
    log.warning(
        "A run names no user, so it uses the memory of the API key's owner, %s. Every such run "
        'shares that memory. Pass context={"user_id": ...} for each end user.',
        identity,
    )


def find_store(runtime: Runtime[Any]) -> AMemStore:
    if isinstance(runtime.store, AMemStore):
        return runtime.store
    found = "no store" if runtime.store is None else f"a {type(runtime.store).__name__}"
    raise TypeError(
        f"Memory needs an AMemStore, and the graph has {found}. Pass store=AMemStore(...) to "
        "create_agent or compile, or name it in langgraph.json."
    )


def thread_of(config: RunnableConfig) -> str | None:
    thread_id = config.get("configurable", {}).get("thread_id")
    return None if thread_id is None else str(thread_id)


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
