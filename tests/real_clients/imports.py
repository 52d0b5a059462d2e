"""The files that real clients write import to what the gateway recorded of the same conversations."""

import os
from collections import Counter

import pytest

from tests.real_clients import drivers
from tests.real_clients.session import CACHE, Session

CHOSEN = {"claude", "codex", "opencode"} & set(os.environ["CLAWMINI_TESTS_CLIENTS"].split())
TYPED = """
    SELECT content, client, project, session FROM messages JOIN chats ON chats.id = chat_id
    WHERE 'user' IN (role, display_role) AND content NOT LIKE '/btw %' -- which is in no transcript
"""
TOKENS = """
    SELECT session, model, input_tokens, cached_tokens, coalesce(cache_write_tokens, 0), output_tokens
    FROM calls JOIN chats ON chats.id = chat_id WHERE outcome = 'ok' AND NOT side
    AND last_id NOT IN (SELECT id FROM messages WHERE content LIKE '/btw %')
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", sorted(CHOSEN))
def test_a_real_clients_files(name, new_world, provider, tmp_path, monkeypatch):
    live, later = new_world(), new_world()
    mock = {"baseUrl": provider.url.removesuffix("/v1"), "api": "openai-chat"}
    live.configure(providers={"mock": mock}, model="mock/m").start()
    session = Session(tmp_path, provider, live.url("mock"), CACHE / name / "bin")
    getattr(drivers, name)(session)
    monkeypatch.setenv("HOME", str(session.home))
    source = name
    if name == "opencode":
        source = session.home / "exports"
        for one in live.column("SELECT session FROM chats WHERE session IS NOT NULL"):
            session.write(source / f"{one}.json", session.run("opencode", "export", one))

    later.cli("import", source)
    assert len(later.said()) >= 5
    for query in (TYPED, TOKENS):
        assert Counter(later.sql(query)) == Counter(live.sql(query))

    calls = live.outcomes()
    assert live.cli("import", source).stdout.startswith("Imported 0 ")
    assert live.outcomes() == calls
