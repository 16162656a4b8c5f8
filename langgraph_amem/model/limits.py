"""The stated limits, and the checks that refuse input before anything is written."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from langgraph.store.base import InvalidNamespaceError

from .record import Namespace

MAX_TEXT_CHARS = 1_000_000
MAX_VALUE_BYTES = 4_000_000  # With escapes and vectors, this fits a server's 32 MB request.
MAX_NESTING = 100
MAX_LABELS = 32
MAX_LABEL_CHARS = 1_024
MAX_KEY_CHARS = 4_096
MAX_BATCH_OPS = 100_000
MAX_INDEXED_TEXTS = 256  # Each is a vector, and Qdrant holds a million numbers in a point.
MAX_TTL_MINUTES = 100 * 366 * 24 * 60
# Tool calls are cut to these, not refused: a turn must not be lost to a chatty tool.
MAX_STEPS = 20
MAX_STEP_CHARS = 1_000

Redact = Callable[[str], str]


def check_prefix(labels: object) -> Namespace:
    if not isinstance(labels, tuple | list):
        raise InvalidNamespaceError(
            f"A namespace is a tuple of labels, not {type(labels).__name__}. "
            "For a user's notes, pass user_namespace(user_id)."
        )
    if len(labels) > MAX_LABELS:
        raise InvalidNamespaceError(
            f"The namespace has {len(labels)} labels; the limit is {MAX_LABELS}."
        )
    for label in labels:
        if not isinstance(label, str) or not label or "." in label or "\0" in label:
            raise InvalidNamespaceError(
                f"Invalid namespace label {label!r:.80}: labels are non-empty strings with no "
                "period or NUL. user_namespace(user_id) escapes an id such as an email address."
            )
        if len(label) > MAX_LABEL_CHARS or as_unicode(label) != label:
            raise InvalidNamespaceError(
                f"Invalid namespace label {label!r:.80}: the limit is {MAX_LABEL_CHARS:,} "
                "characters of valid Unicode."
            )
    return tuple(labels)


def check_namespace(labels: object) -> Namespace:
    namespace = check_prefix(labels)
    if not namespace:
        raise InvalidNamespaceError("The namespace is empty. Give it at least one label.")
    if namespace[0] == "langgraph":
        raise InvalidNamespaceError('The root label "langgraph" is reserved. Choose another.')
    return namespace


def check_key(key: object, name: str = "key") -> str:
    text = str(key)
    if len(text) > MAX_KEY_CHARS or as_unicode(text) != text:
        raise ValueError(
            f"Invalid {name} {text!r:.80}: the limit is {MAX_KEY_CHARS:,} characters of "
            "valid Unicode."
        )
    return text


def check_text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}.")
    if len(text) > MAX_TEXT_CHARS:
        raise ValueError(
            f"{name} has {len(text):,} characters; the limit is {MAX_TEXT_CHARS:,}. "
            "Split it over several notes."
        )
    return as_unicode(text)


def check_count(number: object, name: str, least: int = 0) -> int:
    if isinstance(number, bool) or not isinstance(number, int) or number < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {number!r:.80}.")
    return number


def check_ttl(minutes: object) -> float | None:
    if minutes is None:
        return None
    if isinstance(minutes, int | float) and 0 <= minutes <= MAX_TTL_MINUTES:
        return float(minutes)
    raise ValueError(
        f"ttl must be a number of minutes, from 0 to 100 years, or None; not {minutes!r:.80}."
    )


def as_unicode(text: str) -> str:
    """Replace half surrogate pairs, which a cut-off emoji leaves and UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def dump_json(value: object, name: str, redact: Redact | None = None) -> str:
    """JSON that loads back as `value`, after `redact` has seen each string in it."""
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict, not {type(value).__name__}.")
    room, parts = MAX_VALUE_BYTES, 0
    too_large = f"{name} is over the limit of {MAX_VALUE_BYTES:,} bytes of JSON. Split it."

    def plain(part: Any, depth: int) -> Any:
        nonlocal room, parts
        parts += 1
        room -= 1 + (len(part) if isinstance(part, str) else 0)
        if room < 0:
            raise ValueError(too_large)
        if depth > MAX_NESTING:
            raise ValueError(f"{name} is nested deeper than the limit of {MAX_NESTING} levels.")
        if isinstance(part, str):
            return redact(part) if redact else part
        if isinstance(part, float) and not math.isfinite(part):
            raise ValueError(f"{name} holds {part}, which is not JSON. Use None or a string.")
        if part is None or isinstance(part, int | float):
            return part
        if isinstance(part, list | tuple):
            return [plain(each, depth + 1) for each in part]
        if not isinstance(part, Mapping):
            raise TypeError(f"{name} holds a {type(part).__name__}, which is not JSON. Convert it.")
        if not all(isinstance(key, str) for key in part):
            raise TypeError(f"{name} has a dict key that is not a str, which JSON would alter.")
        return {key: plain(each, depth + 1) for key, each in part.items()}

    checked = plain(value, 0)
    dumped = encode_json(checked, many_parts=parts > MANY_PARTS, separators=(",", ":"))
    # The replacement for half a surrogate pair is also its JSON escape.
    encoded = dumped.encode("utf-8", "backslashreplace")
    if len(encoded) > MAX_VALUE_BYTES:
        raise ValueError(too_large)
    return encoded.decode()


# The `json` module holds the GIL for a whole call, which takes up to a second for a value of a
# million parts. A value with this many goes through Python code instead, where threads take turns.
MANY_PARTS = 50_000


def has_many_parts(text: str) -> bool:
    return len(text) > MANY_PARTS and text.count(",") + text.count("[") > MANY_PARTS


def load_json(text: str) -> Any:
    if not has_many_parts(text):
        return json.loads(text)
    return json.loads(
        text,
        parse_int=lambda digits: int(digits),
        parse_float=lambda digits: float(digits),
        object_hook=lambda fields: fields,
    )


def encode_json(value: object, *, many_parts: bool, **options: Any) -> str:
    """As `json.dumps(value, ensure_ascii=False, **options)`."""
    encoder = json.JSONEncoder(ensure_ascii=False, **options)
    return "".join(encoder.iterencode(value)) if many_parts else encoder.encode(value)
