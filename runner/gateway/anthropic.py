"""Anthropic Messages: the prompt is counted in the first event, and the output in the last but one."""

from watchbill.protocols.metering import Tokens
from watchbill.runner.gateway.dialect import LISTING, Endpoint, Json, Reading, at, count

VERSION = "v1"
KEY_HEADERS: tuple[str, ...] = ("x-api-key", "authorization")
ENDPOINTS: tuple[Endpoint, ...] = (
    Endpoint("POST", "/messages", billable=True),
    Endpoint("POST", "/messages/count_tokens"),
    LISTING,
)


def effort(request: Json) -> object:
    if level := at(request, "output_config", "effort"):
        return level
    return at(request, "thinking", "budget_tokens")


def amendments(request: Json, seed: int | None) -> Json:
    return {}


def read(reading: Reading, event: Json) -> None:
    match event.get("type"):
        case "message_start":
            reading.name(event["message"].get("model"))
            _count(reading, event["message"].get("usage"), final=False)
        case "content_block_start" if at(event, "content_block", "type") == "fallback":
            reading.name(at(event, "content_block", "to", "model"))
        case "message_delta":
            _count(reading, event.get("usage"), final=True)
        case "message_stop":
            reading.complete = reading.closed = True
        case "error":
            reading.fail_with(event.get("error"))
            reading.closed = True
        case "message" | None if "content" in event:
            reading.name(event.get("model"))
            _count(reading, event.get("usage"), final=True)
            reading.complete = True


def error(status: int, message: str) -> Json:
    kind = {401: "authentication_error", 502: "api_error"}.get(status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _count(reading: Reading, usage: Json | None, final: bool) -> None:
    if not usage:
        return
    reading.usage |= {name: value for name, value in usage.items() if value is not None}
    # What the server spent on compacting or on an advisor is billed, but left out of the figures at the top.
    aside = [each for each in reading.usage.get("iterations", ()) if each["type"] in ("compaction", "advisor_message")]
    reading.seen = sum(map(_tokens, aside), _tokens(reading.usage))
    reading.final = final and "input_tokens" in reading.usage and usage.get("output_tokens") is not None


def _tokens(usage: Json) -> Tokens:
    return Tokens(
        input=count(usage.get("input_tokens", 0)),
        cache_read=count(usage.get("cache_read_input_tokens") or 0),
        cache_write=count(usage.get("cache_creation_input_tokens") or 0),
        output=count(usage.get("output_tokens", 0)),
    )
