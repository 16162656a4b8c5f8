"""Real chat clients, each pointed at a loopback mock that answers as its provider documents."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

TOKENS_IN, TOKENS_OUT = 70, 30


class Reply(NamedTuple):
    status: int
    body: dict
    headers: tuple = ()


class Mock(ThreadingHTTPServer):
    """`answer` gets a request's JSON and returns a `Reply`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer, self.requests = None, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        status, body, headers = self.server.answer(request)
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in (("content-type", "application/json"), *headers):
            self.send_header(name, value)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


def _openai_error(status, kind, code, message):
    return Reply(status, {"error": {"message": message, "type": kind, "param": None, "code": code}})


class OpenAI:
    bad_accounts = (
        _openai_error(401, "invalid_request_error", "invalid_api_key", "Incorrect API key"),
        _openai_error(429, "insufficient_quota", "insufficient_quota", "You exceeded your quota"),
        _openai_error(429, "invalid_request_error", "credit_balance_exhausted", "No credits left"),
        _openai_error(429, "invalid_request_error", "project_spend_limit_exceeded", "At the limit"),
        _openai_error(404, "invalid_request_error", "model_not_found", "The model does not exist"),
    )
    too_long = _openai_error(400, "invalid_request_error", "context_length_exceeded", "Too many")
    invalid = _openai_error(400, "invalid_request_error", None, "Unsupported value")
    rate_limited = _openai_error(429, "requests", "rate_limit_exceeded", "Rate limit reached")
    down = _openai_error(503, "server_error", None, "The engine is currently overloaded")

    def client(self, url, **options):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(
            model="gpt-5-mini", api_key="dummy", base_url=url, max_retries=0, **options
        )

    def says(self, text, *, cut_off=False):
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": "length" if cut_off else "stop"}
        usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": 100}
        return Reply(200, {"id": "c", "model": "gpt-5-mini", "choices": [choice], "usage": usage})

    def enforced_schema(self, request):
        asked = request.get("response_format", {}).get("json_schema", {})
        return asked["schema"] if asked.get("strict") else None


def _anthropic_error(status, kind, message):
    return Reply(status, {"type": "error", "error": {"type": kind, "message": message}})


class Anthropic:
    bad_accounts = (
        _anthropic_error(401, "authentication_error", "invalid x-api-key"),
        _anthropic_error(400, "invalid_request_error", "Your credit balance is too low"),
        _anthropic_error(404, "not_found_error", "model: claude-typo"),
    )
    too_long = _anthropic_error(400, "invalid_request_error", "prompt is too long: 9 tokens > 8")
    invalid = _anthropic_error(400, "invalid_request_error", "Unsupported value")
    rate_limited = _anthropic_error(429, "rate_limit_error", "Your rate limit was exceeded")
    down = _anthropic_error(529, "overloaded_error", "Overloaded")

    def client(self, url, **options):
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(
            model="claude-sonnet-4-5",
            api_key="dummy",
            base_url=url,
            max_retries=0,
            max_tokens=8_000,
            **options,
        )

    def says(self, text, *, cut_off=False):
        thought = {"type": "thinking", "thinking": 'Perhaps {"notes": 1}.', "signature": "s"}
        body = {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "model": "claude-sonnet-4-5",
            "content": [thought, {"type": "text", "text": text}],
            "stop_reason": "max_tokens" if cut_off else "end_turn",
            "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT},
        }
        return Reply(200, body)

    def enforced_schema(self, request):
        return request.get("output_config", {}).get("format", {}).get("schema")


def _gemini_error(status, name, message):
    return Reply(status, {"error": {"code": status, "message": message, "status": name}})


class Gemini:
    bad_accounts = (
        _gemini_error(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
        _gemini_error(400, "FAILED_PRECONDITION", "User location is not supported."),
        _gemini_error(403, "PERMISSION_DENIED", "The caller does not have permission"),
    )
    too_long = _gemini_error(
        400, "INVALID_ARGUMENT", "The input token count (9) exceeds the maximum number of tokens"
    )
    invalid = _gemini_error(400, "INVALID_ARGUMENT", "Unsupported value")
    rate_limited = _gemini_error(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota")
    down = _gemini_error(503, "UNAVAILABLE", "The model is overloaded.")

    def client(self, url, **options):
        from langchain_google_genai import ChatGoogleGenerativeAI

        return ChatGoogleGenerativeAI(
            model="gemini-2.5-flash",
            api_key="dummy",
            base_url=url,
            vertexai=False,
            max_retries=1,
            **options,
        )

    def says(self, text, *, cut_off=False):
        content = {"role": "model", "parts": [{"text": text}]}
        candidate = {"content": content, "finishReason": "MAX_TOKENS" if cut_off else "STOP"}
        usage = {"promptTokenCount": TOKENS_IN, "candidatesTokenCount": TOKENS_OUT}
        return Reply(200, {"candidates": [candidate], "usageMetadata": usage})

    def enforced_schema(self, request):
        return request["generationConfig"].get("responseJsonSchema")


def _bedrock_error(status, name, message):
    return Reply(status, {"message": message}, (("x-amzn-ErrorType", name),))


class Bedrock:
    bad_accounts = (
        _bedrock_error(403, "UnrecognizedClientException", "The security token is invalid."),
        _bedrock_error(403, "AccessDeniedException", "You don't have access to the model."),
        _bedrock_error(400, "ValidationException", "The provided model identifier is invalid."),
    )
    too_long = _bedrock_error(400, "ValidationException", "Input is too long for requested model.")
    invalid = _bedrock_error(400, "ValidationException", "Unsupported value")
    rate_limited = _bedrock_error(429, "ThrottlingException", "Too many requests, please wait.")
    down = _bedrock_error(503, "ServiceUnavailableException", "Bedrock is unable to process it.")

    def client(self, url, model="anthropic.claude-sonnet-4-5-20250929-v1:0", *, converse=True):
        import boto3
        from botocore.config import Config
        from langchain_aws import ChatBedrock, ChatBedrockConverse

        # Both clients are made here, so that nothing looks for credentials or a region elsewhere.
        session = boto3.Session("dummy", "dummy", region_name="us-east-1")
        config = Config(retries={"total_max_attempts": 1}, defaults_mode="legacy")
        runtime, control = (
            session.client(name, endpoint_url=url, config=config)
            for name in ("bedrock-runtime", "bedrock")
        )
        return (ChatBedrockConverse if converse else ChatBedrock)(
            model=model,
            client=runtime,
            bedrock_client=control,
            region_name="us-east-1",
        )

    def says(self, text, *, cut_off=False):
        body = {
            "output": {"message": {"role": "assistant", "content": [{"text": text}]}},
            "stopReason": "max_tokens" if cut_off else "end_turn",
            "usage": {"inputTokens": TOKENS_IN, "outputTokens": TOKENS_OUT, "totalTokens": 100},
            "metrics": {"latencyMs": 1},
        }
        return Reply(200, body)

    def enforced_schema(self, request):
        structure = request.get("outputConfig", {}).get("textFormat", {}).get("structure")
        return structure and json.loads(structure["jsonSchema"]["schema"])


class Ollama:
    """It keeps only the end of a prompt that exceeds the context, and does not say so."""

    def __init__(self, longest_context=131_072):
        self._longest_context = longest_context

    def client(self, url, **options):
        from langchain_ollama import ChatOllama

        return ChatOllama(model="llama3.2", base_url=url, **options)

    def says(self, text, request):
        context = min(request["options"].get("num_ctx", 4_096), self._longest_context)
        tokens = sum(len(message["content"]) for message in request["messages"]) // 4
        message = {"role": "assistant", "content": text}
        counts = {"prompt_eval_count": min(tokens, context), "eval_count": TOKENS_OUT}
        ending = {"done": True, "done_reason": "stop"}
        return Reply(200, {"model": "llama3.2", "message": message, **ending, **counts})
