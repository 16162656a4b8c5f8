"""What differs between model hosts: the room that a request gets, and what an error means.

No provider package is imported. Clients are known by their fields, and errors by their class
names, their HTTP status and, where one status has several causes, their documented wording.
"""

import contextlib
import email.utils
import re
import time
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

_Model = TypeVar("_Model")

OUTPUT_TOKENS = 8_192  # Twice what a full stretch needs, which leaves room for reasoning.
_COMMON_OUTPUT_TOKENS = 4_096  # For a model whose maximum its client does not know.
_OUTPUT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_LEAST_CONTEXT_TOKENS = 8_192
_BYTES_PER_TOKEN = 3  # This errs high for English, and is about right for Chinese.
_MOST_CHARS_PER_TOKEN = 5


class LLMError(Exception):
    """A failed call whose cause is known."""


class BadAnswerError(LLMError):
    """The LLM is up, but gave nothing usable for these notes. The message quotes none of them."""


class MalformedAnswerError(BadAnswerError):
    """The answer does not have the shape that was asked for."""


class RefusedNotesError(BadAnswerError):
    """The provider refused the request for its content or its size."""


class RefusedRequestError(BadAnswerError):
    """The provider called the request invalid, which the notes or the model's settings may be."""


class AccountError(LLMError):
    """No call can work until someone corrects the key, the credit or the model's settings."""


class SuspectAccountError(AccountError):
    """It looks like the account, but these notes alone may have caused it."""


class OutageError(LLMError):
    """The provider is unreachable or failing, and the same call may work later."""

    retry_after = 0.0  # The seconds that the provider asked us to wait.


class RateLimitedError(OutageError):
    """The provider wants fewer calls, which says nothing about the notes."""


class NoAnswerError(OutageError):
    """The call ran out of time. A shorter one may not."""


CUT_OFF = "the LLM's answer was cut off; raise the model's token limit"
_MAX_CAUSES = 5
_MAX_RETRY_AFTER = 300.0

# OpenAI reports spent credit as a 429, and Anthropic as a 400. Gemini's wrong key is a 400.
_ACCOUNT_WORDING = re.compile(
    r"insufficient_quota|billing_not_active|credit_balance_exhausted|spend_limit_exceeded"
    r"|usage_limit_exceeded|credit balance is too low|API_KEY_INVALID"
    r"|API key not valid|API key expired|FAILED_PRECONDITION|model identifier is invalid"
    r"|Could not resolve authentication"
)
# OpenAI's 429 for one request that is larger than a whole minute's allowance never passes.
_CONTENT_WORDING = re.compile(
    r"Request too large|(prompt|Input) is too long|context_length_exceeded|content_filter"
)
_ACCOUNT_NAMES = {
    *("ModelAuthenticationError", "ModelPermissionDeniedError", "ModelNotFoundError"),
    *("NoCredentialsError", "PartialCredentialsError", "TokenRetrievalError"),
    *("DefaultCredentialsError", "RefreshError"),
}
_CONTENT_NAMES = {"ContextOverflowError", "ModelRefusalError", "ContentFilterFinishReasonError"}
_TIMEOUT_NAMES = {"TimeoutError", "ModelTimeoutError", "ReadTimeout", "ReadTimeoutError"}
_NETWORK_NAMES = {
    *("ConnectionError", "TransportError", "HTTPClientError", "APIConnectionError"),
    *("ModelConnectionError", "ModelAPIError"),
}


def context_for(prompt: str) -> int:
    """The context that holds a prompt and its answer. Ollama reloads a model for each new size."""
    needed = len(prompt.encode(errors="replace")) // _BYTES_PER_TOKEN + _COMMON_OUTPUT_TOKENS
    return max(_LEAST_CONTEXT_TOKENS, 1 << (needed - 1).bit_length())


def with_room(llm: _Model, *, context: int, output: int) -> _Model:
    """The model, or a copy whose limits are raised. The application's agent may use the original.

    Ollama's context is 4,096 tokens by default. Unless told otherwise, Bedrock writes 1,024 tokens
    through `ChatBedrock` and 4,096 through Converse. Elsewhere, an unset limit is the model's own.
    """
    if not isinstance(llm, BaseModel):
        return llm
    fields, raised = vars(llm), dict[str, object]()
    if "bound" in fields:  # It came from `bind`, `with_config` or `with_retry`.
        roomy = with_room(fields["bound"], context=context, output=output)
        return llm if roomy is fields["bound"] else llm.model_copy(update={"bound": roomy})
    if "num_ctx" in fields and (fields["num_ctx"] or 0) < context:
        raised["num_ctx"] = context
    most = (fields.get("profile") or {}).get("max_output_tokens") or _COMMON_OUTPUT_TOKENS
    is_bedrock = any("Bedrock" in kind.__name__ for kind in type(llm).__mro__)
    for name in fields.keys() & _OUTPUT_FIELDS:
        limit = 1 if fields[name] is None and is_bedrock else fields[name]
        if isinstance(limit, int) and 0 < limit < min(output, most):
            raised[name] = min(output, most)
    if not raised:
        return llm
    copy = llm.model_copy(update=raised)
    # The two share a client, which some models close as they are collected.
    weakref.finalize(llm, lambda kept: None, copy)
    return copy


def check_read_whole(prompt_chars: int, input_tokens: int) -> None:
    """Ollama drops the start of a prompt in silence, where the context could not be raised.

    The only sign is a count that stops at the size of a context, far short of the prompt.
    """
    at_limit = any(abs(input_tokens - 2**power) <= 2 for power in range(11, 18))
    if at_limit and prompt_chars > _MOST_CHARS_PER_TOKEN * input_tokens:
        raise BadAnswerError(
            f"the LLM read only {input_tokens:,} tokens of the request; give it a longer context, "
            "as with OLLAMA_CONTEXT_LENGTH=32768"
        )


def classified(error: Exception) -> LLMError | None:
    """What a client's exception means, or None if it is of no known kind."""
    causes = list(_causes(error))
    names = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    status = next(filter(None, map(_status, causes)), 0)
    told = f"{type(error).__name__}: {error}"
    # A refusal may quote the notes, so only its kind is passed on.
    kind = f"{type(error).__name__}, HTTP {status}" if status else type(error).__name__

    if "LengthFinishReasonError" in names:
        return BadAnswerError(CUT_OFF)
    if "OutputParserException" in names:
        return MalformedAnswerError("the LLM's answer holds no complete JSON object")
    wording = f"{told} {getattr(error, 'code', '')}"
    if names & _ACCOUNT_NAMES or status in (401, 402, 403, 404) or _ACCOUNT_WORDING.search(wording):
        # A note can earn a 403 from a gateway's filter, and a 400 can echo a note's words.
        return SuspectAccountError(told) if status in (400, 403) else AccountError(told)
    if (
        names & _CONTENT_NAMES
        or status in (413, 424)
        or (status in (400, 429) and _CONTENT_WORDING.search(wording))
    ):
        return RefusedNotesError(f"the LLM refused these notes, or their length ({kind})")
    if status in (400, 422) or "ModelInvalidRequestError" in names:
        return RefusedRequestError(f"the LLM refused the request ({kind})")

    if status == 429 or "ModelRateLimitError" in names:
        outage: OutageError = RateLimitedError(told)
    elif status == 408 or names & _TIMEOUT_NAMES:
        outage = NoAnswerError(told)
    elif status == 409 or status >= 500 or names & _NETWORK_NAMES:
        outage = OutageError(told)
    else:
        return None
    outage.retry_after = min(max(map(_retry_after, causes)), _MAX_RETRY_AFTER)
    return outage


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """LangChain wraps some clients' errors, and only the wrapped one has the status."""
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__


def _http(error: BaseException) -> tuple[object, Mapping[str, Any]]:
    """The status and headers of the response behind an error. botocore keeps them in a dict."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        metadata = response.get("ResponseMetadata", {})
        return metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders", {})
    return getattr(response, "status_code", None), getattr(response, "headers", None) or {}


def _status(error: BaseException) -> int | None:
    found = (getattr(error, "status_code", None), getattr(error, "code", None), _http(error)[0])
    return next((code for code in found if isinstance(code, int) and 400 <= code < 600), None)


def _retry_after(error: BaseException) -> float:
    """The seconds to wait, from a header or from the `RetryInfo` in Gemini's body."""
    headers, number = _http(error)[1], r"\d+(?:\.\d+)?"
    if re.fullmatch(number, millis := str(headers.get("retry-after-ms", ""))):
        return float(millis) / 1_000
    if re.fullmatch(number, after := str(headers.get("retry-after", ""))):
        return float(after)
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(after).timestamp() - time.time())
    delay = re.search(rf"retryDelay\W+({number})s", str(getattr(error, "details", "")))
    return float(delay[1]) if delay else 0.0
