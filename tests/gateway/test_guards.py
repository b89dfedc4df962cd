"""Where a request may go, and who sees the key."""

import logging

import pytest
from aiohttp import web

from support.models import KEY
from watchbill.runner.gateway.routes import Route


@pytest.mark.parametrize(
    ("api", "base", "path", "expected"),
    [
        *(
            ("anthropic", base, path, f"{prefix}/v1/messages?beta=true")
            for prefix in ("", "/anthropic")
            for base in (prefix, f"{prefix}/", f"{prefix}/v1", f"{prefix}/v1/")
            for path in ("/messages?beta=true", "/v1/messages?beta=true")
        ),
        ("anthropic", "/v1/account/anthropic", "/v1/v1/messages", "/v1/account/anthropic/v1/messages"),
        ("openai-chat", "", "/chat/completions", "/v1/chat/completions"),
        ("openai-chat", "/api/v4", "/v1/chat/completions", "/api/v4/chat/completions"),
        ("openai-chat", "/v1beta/openai", "/v1/chat/completions", "/v1beta/openai/chat/completions"),
        ("openai-responses", "/v1?api-version=2", "/responses?api-version=1&x=y", "/v1/responses?api-version=2"),
        ("gemini", "", "/v1/models/m:countTokens", "/v1/models/m:countTokens"),
        ("gemini", "/v1beta", "/v1beta/models/m:generateContent", "/v1beta/models/m:generateContent"),
    ],
)
async def test_the_version_appears_once(bench, api, base, path, expected):
    provider = await bench.provider()
    await (await bench.gateway(api, provider.url + base)).answer(path=path)
    assert [request.raw_path for request in provider.requests] == [expected]


async def test_only_the_apis_own_routes_are_forwarded(bench, api):
    provider = await bench.provider()
    agent = await bench.gateway(api, provider.url)
    paths = ["/", "/v1/files", "/v1/messages/batches", "/v1/messages/../files", "//v1/messages", "/v1/messages/"]
    paths += ["/v1/models/..", "/v1/models/%2e%2e", "/v1/models/a%2F..%2Ffiles", "/v1/responses/resp_1"]
    paths += ["/v1beta/models/../files:generateContent", "/v1beta/models/m:predict", "/admin/v1/chat/completions"]
    asked = [(method, path) for method in ("GET", "POST") for path in paths]
    asked += [("DELETE", "/v1/models/m"), ("GET", "/v1/messages")]
    asked += [("POST", "/v1/responses" if api == "anthropic" else "/v1/messages")]
    for method, path in asked:
        async with agent.send(method, path, headers={"authorization": f"Bearer {agent.token}"}) as response:
            assert response.status == 404, (method, path)
    async with agent.send(
        "GET", "/v1/responses", headers={"upgrade": "websocket", "connection": "upgrade"}
    ) as response:
        assert response.status == 426
    assert provider.requests == agent.calls == []


async def test_headers_cannot_steer_a_request(bench):
    provider = await bench.provider()
    agent = await bench.gateway("anthropic", provider.url)
    steering = {"x-forwarded-host": "other", "x-http-method-override": "DELETE", "cookie": "a=b", "api-key": "own"}
    await agent.answer(headers={**steering, "host": "other", "anthropic-beta": "kept"})
    sent = provider.requests[0].headers
    assert (f"http://{sent['host']}", sent["anthropic-beta"]) == (provider.url, "kept")
    assert not any(name in sent for name in steering)


async def test_a_redirect_is_followed_by_nobody(bench):
    elsewhere = await bench.provider()

    async def answer(request):
        return web.Response(status=307, headers={"location": f"{elsewhere.url}/v1/messages"})

    agent = await bench.gateway("anthropic", (await bench.provider(answer)).url)
    async with agent.ask() as response:
        assert (response.status, response.headers.get("location"), elsewhere.requests) == (502, None, [])
    assert [(call.status, call.failure, call.billable) for call in agent.calls] == [(307, "outage", False)]


async def test_the_hosts_proxy_is_used(bench, monkeypatch):
    proxy, provider = await bench.provider(), await bench.provider()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    await (await bench.gateway("anthropic", provider.url)).answer()
    assert ([str(each.url) for each in proxy.requests], provider.requests) == ([f"{provider.url}/v1/messages"], [])


async def test_a_route_is_chosen_by_api_and_then_by_model(bench):
    url = (await bench.model()).url
    others = Route("reviewer", "anthropic", url, "strong", KEY), Route("chat", "openai-chat", url, "other", KEY)
    agent = await bench.gateway("anthropic", url, *others)
    for api, model in [("anthropic", "strong"), ("anthropic", "other"), ("openai-chat", "strong")]:
        await agent.answer(api=api, model=model)
    assert [(call.route, call.served) for call in agent.calls] == [
        ("reviewer", "strong"),
        ("main", "other"),
        ("chat", "strong"),
    ]


@pytest.mark.parametrize("token", ["", "attempt-toke", "attempt-token2", "é", KEY])
async def test_another_token_goes_nowhere(bench, api, token):
    provider = await bench.provider()
    agent = await bench.gateway(api, provider.url)
    agent.token = token
    assert ((await agent.answer())[0], provider.requests, agent.calls) == (401, [], [])


@pytest.mark.parametrize(
    ("api", "query", "given", "sent"),
    [
        ("anthropic", "", {"x-api-key": "{}", "authorization": "Bearer other"}, {"x-api-key": KEY}),
        ("anthropic", "", {"authorization": "Bearer {}"}, {"authorization": f"Bearer {KEY}"}),
        ("openai-chat", "", {"api-key": "{}"}, {"api-key": KEY}),
        ("gemini", "?key={}", {}, {"x-goog-api-key": KEY}),
    ],
)
async def test_the_key_takes_the_tokens_place(bench, api, query, given, sent):
    provider = await bench.provider()
    for key, expected in ((KEY, sent), (None, {})):
        agent = await bench.gateway(api, provider.url, key=key)
        headers = {name: value.format(agent.token) for name, value in given.items()}
        async with agent.send("GET", f"/v1/models{query.format(agent.token)}", headers=headers) as response:
            await response.read()
        request = provider.requests[-1]
        keys = {name.lower(): value for name, value in request.headers.items()}
        assert {name: value for name, value in keys.items() if "key" in name or "auth" in name} == expected
        assert request.raw_path == "/v1/models"
        assert [(call.billable, call.failure) for call in agent.calls] == [(False, None)]


@pytest.mark.parametrize("status", [200, 401, 500])
async def test_a_key_that_the_provider_echoes_reaches_nobody(bench, api, status, caplog):
    caplog.set_level(logging.DEBUG)

    async def answer(request):
        response = web.StreamResponse(status=status, headers={"x-echo": KEY, "retry-after": "3"})
        await response.prepare(request)
        await response.write(f'{{"type":"error","model":"{KEY}","error":{{"message":"Bad key {KEY[:9]}'.encode())
        await response.write(f'{KEY[9:]}"}}}}'.encode())
        return response

    provider = await bench.provider(answer)
    agent = await bench.gateway(api, provider.url)
    async with agent.ask() as response:
        text = await response.text()
    assert "Bad key [redacted]" in text
    assert (agent.calls[0].detail, response.headers["retry-after"]) == ("Bad key [redacted]", "3")
    assert KEY not in f"{text}{response.headers}{agent.calls}{caplog.text}{Route('a', api, provider.url, 'm', KEY)}"


async def test_a_placeholder_key_does_not_garble_an_answer(bench):
    async def answer(request):
        return web.json_response({"choices": [{"message": {"content": "EMPTY = []"}}]})

    agent = await bench.gateway("openai-chat", (await bench.provider(answer)).url, key="EMPTY")
    assert "EMPTY = []" in (await agent.answer(stream=False))[1]
