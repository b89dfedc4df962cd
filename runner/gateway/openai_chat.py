"""OpenAI Chat Completions: a stream has usage only if asked, in a chunk of its own after the last choice."""

from watchbill.protocols.metering import Tokens
from watchbill.runner.gateway.dialect import LISTING, Endpoint, Json, Reading, at, count, split_prompt

VERSION = "v1"
KEY_HEADERS: tuple[str, ...] = ("authorization", "api-key")
ENDPOINTS: tuple[Endpoint, ...] = (Endpoint("POST", "/chat/completions", billable=True), LISTING)


def effort(request: Json) -> object:
    return request.get("reasoning_effort") or at(request, "reasoning", "effort")


def amendments(request: Json, seed: int | None) -> Json:
    changes: Json = {} if seed is None else {"seed": seed}
    if request.get("stream") and not at(request, "stream_options", "include_usage"):
        changes["stream_options"] = {**(request.get("stream_options") or {}), "include_usage": True}
    return changes


def read(reading: Reading, event: Json) -> None:
    reading.name(event.get("model"))
    if event.get("error"):
        reading.fail_with(event["error"])
    choices = event.get("choices") or ()
    if any(choice.get("finish_reason") or ("message" in choice and "delta" not in choice) for choice in choices):
        reading.complete = True
    if usage := event.get("usage"):
        reading.seen = _tokens(usage)
        reading.final = reading.complete or not choices
    elif choices and not reading.complete:
        reading.final = False


def error(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def _tokens(usage: Json) -> Tokens:
    prompt = count(usage["prompt_tokens"])
    # The second name is DeepSeek's.
    cached = at(usage, "prompt_tokens_details", "cached_tokens") or usage.get("prompt_cache_hit_tokens")
    written = at(usage, "prompt_tokens_details", "cache_write_tokens")
    # Some compatible servers count reasoning in the total alone.
    output = max(count(usage["completion_tokens"]), count(usage.get("total_tokens") or 0) - prompt)
    return split_prompt(prompt, count(cached or 0), count(written or 0), output)
