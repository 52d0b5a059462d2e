import gzip
import json
import os
import select
import socket
import ssl
import sys
import threading
import zlib

import anthropic
import brotli
import openai
import pytest
import trustme

from tests.support import replies
from tests.support.client import Client, stamped, text, user
from tests.support.provider import Pause, Provider, Raw, refuse
from tests.support.replies import say
from tests.support.world import until

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHAT = "openai-chat/chat/completions"
ODD_BODY = (
    b'{ "seed" :123456789012345678901234567890,'
    b' "x": {"messages": [{"role": "user", "content": "hi"}], "n": 1.10},\n'
    b' "messages":[ {"content":"a\\ud83d \\u00e9\\/","role":"user","mine":[1e999]} ] }\n'
)


def through_sdk(world, api, messages, *, stream=False, provider=None):
    options = {"base_url": world.url(provider or api), "api_key": "sk-client-key", "max_retries": 0}
    if api == "claude":
        resource, asked = (
            anthropic.Anthropic(**options).messages,
            {"model": "m", "max_tokens": 9, "messages": messages},
        )
        if not stream:
            return resource.create(**asked).content[0].text
        with resource.stream(**asked) as events:
            return events.get_final_text()
    client = openai.OpenAI(**options)
    if api == "openai-responses":
        if not stream:
            return client.responses.create(model="m", input=messages).output_text
        with client.responses.stream(model="m", input=messages) as events:
            return events.get_final_response().output_text
    reply = client.chat.completions.create(model="m", messages=messages, stream=stream)
    if not stream:
        return reply.choices[0].message.content
    return "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)


@pytest.mark.parametrize("stream", [False, True])
def test_the_official_sdks_work_with_their_own_keys(world, api, stream):
    assert through_sdk(world, api, [user("hi")], stream=stream) == "reply 1"
    request = world.provider.last
    assert (request.texts, request.path.count("/v1")) == ([stamped("09:07", "hi")], 1)
    assert "sk-client-key" in str(request.headers)
    assert world.sql(
        "SELECT content, input_tokens, cached_tokens FROM messages JOIN calls ON reply_id = messages.id"
    ) == [("reply 1", 10, 4)]


def test_our_errors_show_clearly_in_the_official_sdks(world, api):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"down": {"baseUrl": f"http://127.0.0.1:{closed.getsockname()[1]}/v1"}}
        world.configure(providers=world.settings["providers"] | down)
        for provider, status, cause in [
            ("opnai", 404, 'did you mean "openai"'),
            ("down", 502, "connection refused"),
        ]:
            with pytest.raises((openai.APIStatusError, anthropic.APIStatusError), match=cause) as raised:
                through_sdk(world, api, [user("hi")], provider=provider)
            assert raised.value.status_code == status
            assert (raised.value.body["type"] == "error") == (api == "claude")
    assert world.said() == ["hi"]


def test_nothing_but_the_stamp_changes_and_with_stamps_off_nothing_at_all(world):
    world.http(CHAT, ODD_BODY)
    assert world.provider.last.body == ODD_BODY.replace(b'"a\\ud83d', b'"[2026-03-30 09:07 EDT] a\\ud83d')
    world.configure(timestampPrefix=False).http(CHAT, ODD_BODY)
    assert world.provider.last.body == ODD_BODY
    assert world.said() == ["a\ufffd é/"] * 2


def test_cache_markers_and_headers_pass_both_ways(world):
    marked = [text(f"block {n}", cache_control={"type": "ephemeral"}) for n in range(4)]
    world.provider.will(
        Raw(429, b"slow down", {"Retry-After": "7", "Set-Cookie": "a=b", "Content-Type": "text/plain"})
    )
    client = Client(world, "claude", {"anthropic-beta": "x,y", "Referer": world.url()})
    response = client.post([user(marked)])
    assert (response.status, response.body, response.headers["Retry-After"]) == (429, b"slow down", "7")
    assert len(world.provider.requests) == 1
    client.post([user(marked)])
    request = world.provider.last
    assert (request.body.count(b"cache_control"), request.headers["anthropic-beta"]) == (4, "x,y")
    assert set(map(str.lower, request.headers)) == {
        "host",
        "anthropic-beta",
        "accept-encoding",
        "content-length",
    }


def test_a_redirect_is_handed_on_and_not_followed(world):
    world.provider.will(Raw(307, b"", {"Location": f"{world.provider.url}/elsewhere"}))
    assert (Client(world).post([user("hi")]).status, len(world.provider.requests)) == (307, 1)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_stream_passes_byte_for_byte_and_its_text_is_stored(world, api, newline):
    events = replies.BY_PATH[Client(world, api).path.rpartition("/")[2]](
        say("你好\u2028", "🦀", signature="s"), True
    )
    events.insert(1, b': a comment\n\nevent: novel\ndata: {"type": "novel"}\n\ndata: not json\n\n')
    stream = b"".join(events).replace(b"\n", newline)
    world.provider.will(Raw(200, [bytes([byte]) for byte in stream]))
    assert Client(world, api, stream=True).post([user("hi")]).body == stream
    assert (world.said("assistant"), world.outcomes()) == (["你好\u2028🦀"], ["ok"])


def test_chunks_are_not_held_and_hanging_up_cancels_the_call(world, api):
    client = Client(world, api, stream=True)
    slow = world.provider.will(Pause(say("early", "late"), after="early"))
    connection = world.open(client.path, client.body([user("hi")]))
    response = connection.getresponse()
    while b"early" not in response.readline():
        pass
    response.close()
    connection.close()
    assert slow.hung_up.wait(10)
    until(lambda: world.outcomes() == ["cancelled"])
    assert world.column("SELECT content FROM messages WHERE partial") == ["early"]


def test_counting_tokens_is_stamped_but_not_stored(world):
    client = Client(world, "claude")
    client.say("one")
    world.later(minutes=1)
    world.provider.usual = lambda request: Raw(200, b'{"input_tokens": 5}')
    sdk = anthropic.Anthropic(base_url=world.url("claude"), api_key="k")
    assert sdk.messages.count_tokens(model="m", messages=[*client.history, user("two")]).input_tokens == 5
    assert world.provider.last.texts == [stamped("09:07", "one"), stamped("09:08", "two")]
    world.http("openai-responses/responses/input_tokens", {"input": "three"})
    assert world.provider.last.json["input"] == stamped("09:08", "three")
    assert (world.said(), world.outcomes(), world.column("SELECT count(*) FROM chats")) == (
        ["one"],
        ["ok"],
        [1],
    )


@pytest.mark.parametrize(
    ("path", "body", "upstream"),
    [
        ("models?after=a%2Fb", None, "/v1/models?after=a%2Fb"),
        ("v1/v1/embeddings", b'{"input": "hi"}', "/v1/embeddings"),
        (
            "threads/t/messages",
            b'{"messages": [{"role": "user", "content": "hi"}]}',
            "/v1/threads/t/messages",
        ),
        *(
            ("chat/completions", body, "/v1/chat/completions")
            for body in (
                b"{}",
                b"[]",
                b'{"messages": []}',
                b'{"messages": "hi"}',
                b'{"messages": [{"role": "user", "content": [1, {"type": "text", "text": "a"}]}]}',
                b'{"messages": [{"role": "user", "content": "a", "content": "b"}]}',
                b'{"messages": [1, {"a": {}}]}',
            )
        ),
    ],
)
def test_other_paths_and_unknown_shapes_pass_unstored(world, path, body, upstream):
    world.provider.will(Raw(201, b"theirs"))
    response = world.http(f"openai-chat/{path}", body)
    assert (response.status, response.body) == (201, b"theirs")
    assert (world.provider.last.path, world.provider.last.body) == (upstream, body or b"")
    assert world.sql("SELECT * FROM history") == []


@pytest.mark.parametrize(
    "body", [b"", b'{"messages": [', b'{"messages": [{"role": "user", "content": "\xff"}]}']
)
def test_a_malformed_request_is_refused(world, body):
    response = world.http(CHAT, body)
    assert (response.status, world.provider.requests) == (400, [])
    assert "the request is not" in json.loads(response.body)["error"]["message"]


@pytest.mark.parametrize(
    ("name", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstd.compress)],
)
def test_compressed_bodies_work_both_ways(world, name, compress):
    answer = json.dumps(replies.chat(say("unpacked"), False)).encode()
    world.provider.will(Raw(200, compress(answer), {"Content-Encoding": name}))
    request = compress(json.dumps({"messages": [user("hi")]}).encode())
    assert world.http(CHAT, request, {"Content-Encoding": name}).body == answer
    assert (world.provider.last.texts, world.said("assistant")) == ([stamped("09:07", "hi")], ["unpacked"])


@pytest.mark.parametrize(("server", "connections"), [("llama.cpp", 4), ("another", 2)])
def test_only_llama_servers_connection_is_not_used_again_after_a_stream(world, server, connections):
    world.provider.name = server
    for stream in (True, False, False, True, True):
        Client(world, stream=stream).post([user("hi")])
    assert len({request.port for request in world.provider.requests}) == connections


def test_a_websocket_is_told_to_fall_back(world):
    assert (
        world.http(
            "openai-responses/responses", headers={"Connection": "Upgrade", "Upgrade": "websocket"}
        ).status
        == 426
    )


def test_echo_answers_through_the_gateway(world):
    expected = f"A model would receive: {stamped('09:07', 'hi')}"
    for stream in (False, True):
        assert through_sdk(world, "openai-chat", [user("hi")], stream=stream, provider="echo") == expected


@pytest.fixture
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("base", "path"),
    [("/v1/acct/gw/anthropic", "/v1/messages"), ("/v1/acct/gw/openai", "/chat/completions")],
)
def test_a_base_url_with_a_version_further_up_gets_the_path_of_a_direct_call(world, base, path):
    api = "anthropic" if "anthropic" in base else "openai-chat"
    url = world.provider.url.removesuffix("/v1") + base
    world.configure(providers={"p": {"api": api, "baseUrl": url}}, model="p/m").send("hi")
    through_sdk(world, "claude" if api == "anthropic" else api, [user("hi")], provider="p")
    assert [request.path for request in world.provider.requests] == [base + path] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="a test cannot add to the keychain")
def test_a_python_with_no_certificates_of_its_own_uses_the_system_s(idle, tmp_path, monkeypatch):
    ours, other, tls = trustme.CA(), trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ours.cert_pem.write_to_path(system_s := tmp_path / "ca.pem")
    monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [system_s])
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "nothing"))
    with Provider(tls) as hosted:
        idle.configure(providers={"p": {"baseUrl": hosted.url.replace("http", "https")}}, model="p/m").start()
        for authority, name, status in [
            (other, "127.0.0.1", 502),
            (ours, "a.test", 502),
            (ours, "127.0.0.1", 200),
        ]:
            authority.issue_cert(name).configure_cert(tls)
            response = idle.http("p/chat/completions", {"messages": [user("hi")]})
            assert (response.status, b"TLS failed" in response.body) == (status, status == 502)


@pytest.mark.usefixtures("no_proxies")
def test_a_socks_proxy_is_named_and_not_gone_round(world, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    world.configure(providers={"p": {"baseUrl": "https://socks.test/v1"}}, model="p/m")
    assert "cannot use a SOCKS proxy; name an HTTP proxy in HTTPS_PROXY" in world.send("hi").error


@pytest.mark.usefixtures("no_proxies")
@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "ALL_PROXY", "all_proxy"])
def test_https_goes_through_the_proxy(idle, tmp_path, variable):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("provider.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    asked = []

    def tunnel():
        with proxy.accept()[0] as near, socket.create_connection(hosted.server_address) as far:
            asked.append(near.recv(4096).split()[:2])
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (side := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if side is near else near).sendall(data)

    with Provider(tls) as hosted, socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=tunnel, daemon=True).start()
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables = {variable: address, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        idle.configure(providers={"p": {"baseUrl": "https://provider.test/v1"}}, model="p/m")
        idle.cli("up", env=os.environ | variables)
        hosted.will(refuse(418, "reached"))
        assert idle.http("p/chat/completions", {"messages": [user("hi")]}).status == 418
        idle.cli("down")
    assert asked == [[b"CONNECT", b"provider.test:443"]]
