"""Anthropic's and OpenAI's APIs on a loopback port, with the rules that their guides state.

Anthropic: a thinking block is bound to all that came before it, and thinking may be left out
only from the start of the history. Tool results come first in their message. The cache is
written at up to four breakpoints, and read within 20 blocks of one.

OpenAI: every tool call is answered, and a reasoning item comes back with what it led to. Older
models read the longest cached prefix and refuse breakpoints. From GPT-5.6 on, the cache is
written only at breakpoints and at the end of the request.

A response can be continued by its id, and its whole request is then read again.

OpenRouter and Bedrock's Converse pass Claude's rule on thinking through, in their own formats.

No minimum length applies to the cache, and a token is four characters of a block's JSON.
"""

import base64
import hashlib
import inspect
import itertools
import json
import re
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

MARKS = ("cache_control", "prompt_cache_breakpoint")
NEW_GPT, OLD_GPT = "gpt-5.6", "gpt-5.4"


class RefusedError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise RefusedError(message)


@dataclass
class Block:
    """One content block of a request. `message` is None in the tools and the system prompt."""

    message: int | None
    role: str
    data: dict

    @property
    def mark(self):
        return next((self.data[name] for name in MARKS if name in self.data), None)

    @property
    def identity(self):
        data = {name: value for name, value in self.data.items() if name not in MARKS}
        for name in {"content", "output"} & data.keys():
            data[name] = parts(data[name])
        if data.get("type") == "input_text":
            data["type"] = "text"
        return json.dumps([self.role, data], sort_keys=True)

    @property
    def is_thinking(self):
        return self.data.get("type") == "thinking"

    @property
    def is_result(self):
        kind = self.data.get("type")
        return self.role == "tool" or kind in ("tool_result", "function_call_output")

    @property
    def is_said(self):
        return self.role == "user" and not self.is_result


@dataclass
class Call:
    """An accepted request, and how many of its blocks were read from the cache and written."""

    blocks: list[Block]
    read: int
    written: int

    @property
    def text(self):
        return "\n".join(block.data.get("text", "") for block in self.blocks)

    @property
    def thinking(self):
        return sum(block.is_thinking for block in self.blocks)

    @property
    def turn_starts(self):
        pairs = enumerate(itertools.pairwise(self.blocks), start=1)
        return [n for n, (before, block) in pairs if block.is_said and not before.is_said]

    @property
    def messages_read(self):
        unread = {block.message for block in self.blocks[self.read :]}
        return len({block.message for block in self.blocks[: self.read]} - unread - {None})

    def tokens(self, start=0, stop=None):
        return sum(len(block.identity) // 4 for block in self.blocks[start:stop])


def parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def digest(blocks):
    return hashlib.sha256("".join(block.identity for block in blocks).encode()).hexdigest()


def next_step(blocks):
    """The script: "use lookup 3 times" in the request calls that tool, and then it answers."""
    last = max(n for n, block in enumerate(blocks) if block.is_said)
    request = [block for block in blocks if block.message == blocks[last].message]
    words = re.sub(
        r"(?s)<memory>.*</memory>", "", " ".join(b.data.get("text", "") for b in request)
    )
    plan = [
        name
        for name, times in re.findall(r"use (\w+)(?: (\d+) times)?", words)
        for _ in range(int(times or 1))
    ]
    done = sum(block.is_result for block in blocks[last:])
    return plan[done] if done < len(plan) else None


def client_that_knows(field, client):
    """The clients that go with the oldest langchain-core that we allow drop some newer fields."""
    if field not in inspect.getsource(inspect.getmodule(client)):
        pytest.skip(f"this {client.__name__} does not read {field}")
    return client


class Provider:
    def __init__(self):
        self.calls, self.url, self._cache, self._reasoning = [], None, set(), {}
        self.retired, self._stored, self.chained = set(), {}, []

    def claude(self, **options):
        return ChatAnthropic(
            model="claude-opus-5-5", base_url=self.url, api_key="none", max_retries=0, **options
        )

    def gpt(self, model=OLD_GPT, **options):
        chat = (
            client_that_knows("cache_write_tokens", ChatOpenAI) if model == NEW_GPT else ChatOpenAI
        )
        return chat(model=model, base_url=self.url, api_key="none", max_retries=0, **options)

    def open_router(self, **options):
        chat = pytest.importorskip("langchain_openrouter").ChatOpenRouter
        model = "anthropic/claude-opus-5.5"
        return chat(model=model, base_url=self.url, api_key="none", max_retries=0, **options)

    def converse(self, **options):
        from langchain_aws import ChatBedrockConverse  # It takes a second to import.

        return client_that_knows("redacted_content", ChatBedrockConverse)(
            model="anthropic.claude-opus-5-5",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id="none",
            aws_secret_access_key="none",
            **options,
        )

    def answer(self, path, body):
        if path.endswith("/converse"):
            return self._converse(body)
        require(body["model"] not in self.retired, "The model does not exist.")
        if path.startswith("/v1/messages"):
            return self._messages(body)
        return self._responses(body) if path == "/responses" else self._completion(body)

    def _use_cache(self, blocks, readable, writable):
        read = max((n for n in readable if digest(blocks[:n]) in self._cache), default=0)
        self._cache.update(digest(blocks[:n]) for n in writable)
        self.calls.append(Call(blocks, read, max([read, *writable])))
        return self.calls[-1]

    def _messages(self, body):
        blocks = [Block(None, "tools", tool) for tool in body.get("tools", ())]
        blocks += [Block(None, "system", part) for part in parts(body.get("system"))]
        called = []
        for n, message in enumerate(body["messages"]):
            content = parts(message["content"])
            require(content and all(p.get("text", "x").strip() for p in content), "empty content")
            results = [part.get("tool_use_id") for part in content[: len(called)]]
            require(results == called, "`tool_result` blocks must come right after `tool_use`")
            require(not any("tool_use_id" in p for p in content[len(called) :]), "stray result")
            called = [part["id"] for part in content if part["type"] == "tool_use"]
            blocks += [Block(n, message["role"], part) for part in content]
        signature = self._check_thinking(blocks)
        marks = {n: block.mark for n, block in enumerate(blocks, start=1) if block.mark}
        marks |= {len(blocks): body["cache_control"]} if "cache_control" in body else {}
        lives = [mark.get("ttl", "5m") for mark in marks.values()]
        require(len(marks) <= 4, "A maximum of 4 blocks with cache_control may be provided")
        require(lives == sorted(lives), "a ttl='1h' cache_control block must not come after '5m'")
        call = self._use_cache(blocks, {n - back for n in marks for back in range(20)}, marks)
        tool, written = next_step(blocks), call.tokens(call.read, call.written)
        said = {"type": "text", "text": f"Answer {len(call.turn_starts)}."}
        use = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": tool, "input": {}}
        thought = {"type": "thinking", "thinking": "Let me think.", "signature": signature}
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [thought, use if tool else said],
            "stop_reason": "tool_use" if tool else "end_turn",
            "usage": {
                "input_tokens": call.tokens(call.written),
                "output_tokens": 5,
                "cache_read_input_tokens": call.tokens(0, call.read),
                "cache_creation_input_tokens": written,
                "cache_creation": {
                    f"ephemeral_{life}_input_tokens": written * (lives[-1:] == [life])
                    for life in ("5m", "1h")
                },
            },
        }

    def _check_thinking(self, blocks):
        """A signature names its prefix and the block before it. Return the next signature."""
        plain, last = [], ""
        for block in blocks:
            if not block.is_thinking:
                plain.append(block)
                continue
            prefix, before, own = block.data["signature"].split(":")
            require(
                prefix == digest(plain) and last in ("", before),
                f"messages.{block.message}: The block is bound to a different conversation.",
            )
            last = own
        return f"{digest(plain)}:{last}:{uuid.uuid4().hex}"

    def _converse(self, body):
        """Here the thinking is redacted, and its bytes are the signature."""

        def block(part):
            if redacted := part.get("reasoningContent", {}).get("redactedContent"):
                return {"type": "thinking", "signature": base64.b64decode(redacted).decode()}
            return {"type": "tool_result", **part} if "toolResult" in part else part

        blocks = [Block(None, "system", part) for part in body.get("system", ())]
        for n, message in enumerate(body["messages"]):
            blocks += [Block(n, message["role"], block(part)) for part in message["content"]]
        redacted = base64.b64encode(self._check_thinking(blocks).encode()).decode()
        call, tool = self._use_cache(blocks, (), ()), next_step(blocks)
        use = {"toolUse": {"toolUseId": f"tooluse_{uuid.uuid4().hex}", "name": tool, "input": {}}}
        said = {"text": f"Answer {len(call.turn_starts)}."}
        content = [{"reasoningContent": {"redactedContent": redacted}}, use if tool else said]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if tool else "end_turn",
            "usage": {"inputTokens": 5, "outputTokens": 5, "totalTokens": 10},
            "metrics": {"latencyMs": 1},
        }

    def _openai_cache(self, model, blocks):
        marked = [n for n, block in enumerate(blocks, start=1) if block.mark]
        require(not any("cache_control" in b.data for b in blocks), "Unknown: cache_control")
        if model == OLD_GPT:
            require(not marked, "prompt_cache_breakpoint is not supported on this model")
            every = range(1, len(blocks) + 1)
            call = self._use_cache(blocks, every, every)
            call.written = call.read  # These models charge nothing for a write.
        else:
            require(all(blocks[n - 1].role != "assistant" for n in marked), "misplaced breakpoint")
            last = {b.message: n for n, b in enumerate(blocks, start=1) if b.role != "assistant"}
            endings = list(last.values())[-21:]
            call = self._use_cache(blocks, [*marked, *endings], [*marked[-3:], len(blocks)])
        written = call.tokens(call.read, call.written)
        return call, {"cached_tokens": call.tokens(0, call.read), "cache_write_tokens": written}

    def _completion(self, body):
        blocks, waiting = [Block(None, "tools", tool) for tool in body.get("tools", ())], set()
        for n, message in enumerate(body["messages"]):
            role, calls = message["role"], message.get("tool_calls", ())
            if role == "tool":
                require(message["tool_call_id"] in waiting, "a tool message answers no call")
                waiting.remove(message["tool_call_id"])
            else:
                require(not waiting, "tool_calls must be followed by tool messages")
                waiting = {each["id"] for each in calls}
            place = None if role in ("system", "developer") else n
            thoughts = [
                {"type": "thinking", "signature": detail["signature"]}
                for detail in message.get("reasoning_details", ())
            ]
            content = *thoughts, *parts(message.get("content") or None), *calls
            blocks += [Block(place, role, part) for part in content]
        signature = self._check_thinking(blocks)
        (call, details), tool = self._openai_cache(body["model"], blocks), next_step(blocks)
        message = {"role": "assistant", "content": f"Answer {len(call.turn_starts)}."}
        if tool:
            function = {"name": tool, "arguments": "{}"}
            use = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [use]}
        if body["model"].startswith("anthropic/"):
            thought = {"type": "reasoning.text", "text": "Let me think.", "signature": signature}
            message["reasoning"], details = thought["text"], {"cached_tokens": 0}
            message["reasoning_details"] = [{**thought, "format": "anthropic-claude-v1"}]
        ending = "tool_calls" if tool else "stop"
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": 0,
            "system_fingerprint": None,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {
                "prompt_tokens": call.tokens(),
                "completion_tokens": 5,
                "total_tokens": call.tokens() + 5,
                "prompt_tokens_details": details,
            },
        }

    def _responses(self, body):
        blocks = [Block(None, "tools", tool) for tool in body.get("tools", ())]
        self.chained.append("previous_response_id" in body)
        items = [*self._stored.get(body.get("previous_response_id"), ()), *body["input"]]
        for n, item in enumerate(items):
            if reasoning := self._reasoning.get(item.get("id")):
                require(items[n - 1].get("id") == reasoning, "sent without its 'reasoning' item")
            role = item.get("role") or ("tool" if "output" in item else "assistant")
            place = None if role in ("system", "developer") else n
            blocks += [Block(place, role, part) for part in parts(item.get("content")) or [item]]
        calls, outputs = (
            [item["call_id"] for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        require(calls == outputs, "No tool output found for function call")
        (call, details), tool = self._openai_cache(body["model"], blocks), next_step(blocks)
        name = uuid.uuid4().hex
        text = {
            "type": "output_text",
            "text": f"Answer {len(call.turn_starts)}.",
            "annotations": [],
        }
        item = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [text]}
        if tool:
            item = {"type": "function_call", "id": f"fc_{name}", "call_id": name, "name": tool}
            item["arguments"] = "{}"
        self._reasoning[item["id"]] = f"rs_{name}"
        reasoning = {"type": "reasoning", "id": f"rs_{name}", "summary": []}
        output = [reasoning, {**item, "status": "completed"}]
        self._stored[f"resp_{name}"] = [*items, *output]
        return {
            "id": f"resp_{name}",
            "object": "response",
            "created_at": 0,
            "status": "completed",
            "model": body["model"],
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": call.tokens(),
                "output_tokens": 5,
                "total_tokens": call.tokens() + 5,
                "input_tokens_details": details,
                "output_tokens_details": {"reasoning_tokens": 1},
            },
        }


def anthropic_events(message):
    yield "message_start", {"message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        fields = [name for name in ("thinking", "signature", "text") if name in block]
        empty = {**block, **dict.fromkeys(fields, "")}
        yield "content_block_start", {"index": index, "content_block": empty}
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in fields]
        for delta in deltas or [{"type": "input_json_delta", "partial_json": "{}"}]:
            yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    # Only the first event says how long the written part of the cache lives.
    usage = {name: count for name, count in message["usage"].items() if name != "cache_creation"}
    yield "message_delta", {"delta": ending, "usage": usage}
    yield "message_stop", {}


@contextmanager
def http_server(respond):
    """Serve `respond(path, body) -> (status, content type, text)`, and yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, kind, text = respond(self.path, body)
            self.send_response(status)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def serving():
    provider = Provider()

    def respond(path, raw):
        body = json.loads(raw)
        try:
            answer = provider.answer(path, body)
        except RefusedError as error:
            refusal = {"type": "invalid_request_error", "message": str(error)}
            return 400, "application/json", json.dumps({"type": "error", "error": refusal})
        if not body.get("stream"):
            return 200, "application/json", json.dumps(answer)
        events = (
            f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n"
            for name, data in anthropic_events(answer)
        )
        return 200, "text/event-stream", "".join(events)

    with http_server(respond) as provider.url:
        yield provider
