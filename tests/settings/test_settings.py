import json
import os
import shutil
import socket
import time

import jsonschema
import pytest

from clawmini.errors import ClawminiError
from clawmini.settings import live
from clawmini.settings.parse import parse_settings
from tests.support.replies import say
from tests.support.world import ROOT, until


def parsed(**values):
    return parse_settings(json.dumps(values).encode())


def test_two_saves_by_rename_and_an_edit_through_a_symlink_each_apply(world):
    world.configure(timestampPrefix="weekday").configure(timestampPrefix=False).send("one")
    assert world.provider.last.texts == ["one"]
    target = world.root / "dotfiles.json"
    world.settings_file.rename(target)
    world.settings_file.symlink_to(target)
    for template in ("A{time} ", "B{time} "):
        target.write_text(json.dumps(world.settings | {"timestampPrefix": template}))
        world.send("again")
        assert world.provider.last.texts[0] == f"{template[0]}09:07 one"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_an_opt_out_is_read_in_any_unicode_encoding(world, encoding):
    world.settings_file.write_text(json.dumps(world.settings | {"timestampPrefix": False}), encoding)
    world.send("hello")
    assert world.provider.last.texts == ["hello"]


def test_no_stamp_gets_through_while_an_opt_out_is_being_saved(world):
    world.configure(timestampPrefix=False).send("before")
    world.settings_file.write_text("")
    world.send("empty")
    world.settings_file.unlink()
    world.send("absent")
    world.restart()
    world.send("restarted")
    assert world.provider.last.texts == ["before", "empty", "absent", "restarted"]


def test_a_file_that_stays_absent_means_the_defaults(world, monkeypatch):
    monkeypatch.setattr(live, "ABSENT_SECONDS", 0.05)
    world.settings_file.unlink()
    until(lambda: world.send("hello").startswith("A model would receive: ["))


def test_a_broken_edit_is_named_by_every_command_and_outlasted_by_the_last_good_settings(idle):
    idle.configure(timestampPrefix=False).cli("up")
    broken = '{"timezone": "Asia/Tokyo",}'
    idle.settings_file.write_text(broken)
    for command in (["send", "one"], ["history"], ["status"], ["chats"], ["down"], ["send", "two"]):
        assert "settings.json: line 1, column 2" in idle.cli(*command).stderr
    assert idle.provider.last.texts == ["one", "two"]
    assert idle.settings_file.read_text() == broken


def test_with_no_good_settings_ever_the_daemon_refuses_to_start(idle):
    idle.configure(timezone="America/New_Yrok")
    assert 'timezone: unknown zone "America/New_Yrok" (did you mean "America/New_York"?)' in idle.fails(
        "send", "hi"
    )
    assert idle.presence is None


def test_keys_and_values_are_taken_as_people_type_them():
    typed = parsed(
        TIMESTAMP_PREFIX="False",
        timeZone=" asia/TOKYO",
        system_prompt=None,
        tools="false",
        context_tokens="8192",
        Providers={"Local": {"base_url": "http://localhost:1/v1/", "API": "Anthropic"}, "gone": None},
        **{"$schema": "x", "defaultAgent": "a", "api": True, "routers": []},
    )
    clean = parsed(
        timestampPrefix=False,
        timezone="Asia/Tokyo",
        tools=False,
        contextTokens=8192,
        providers={"local": {"baseUrl": "http://localhost:1/v1", "api": "anthropic"}},
    )
    assert typed.values == clean.values


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('{"timestampPrefx": false}', 'unknown key "timestampPrefx" (did you mean "timestampPrefix"?)'),
        ('{"_env_file": "/etc/passwd"}', 'unknown key "_env_file"'),
        ('{"timestampPrefix": true, "timestamp_prefix": false}', "given twice"),
        ('{"tools": true, "tools": false}', "given twice"),
        ('{"port": NaN}', "port: Input should be a finite number"),
        ('{"timezone": "GMT+8"}', "is an offset"),
        ('{"providers": {"p": {"baseUrl": "http://h/v1/chat/completions"}}}', "without its last part"),
        ("[]", "must hold an object"),
        ("{\n  // off\n}", "line 2, column 3: JSON has no comments"),
        ('{"model": "gpt-5"}', "PROVIDER/MODEL"),
        ('{"model": "opnai/gpt-5"}', 'did you mean "openai"'),
        ('{"port": true}', "port: give a number"),
        ('{"providers": {"OpenAI": {"baseUrl": "http://other.example"}}}', "is predefined"),
        ('{"providers": {"p": {"baseUrl": "localhost:8080"}}}', "providers.p.baseUrl: give a URL"),
        ('{"providers": {"p": {"baseUrl": "http://h", "apiKey": "x"}}}', "providers.p: keys belong in .env"),
        ('{"jobs": {"brief": {"cron": "0 25 * * *", "message": "m"}}}', "jobs.brief: cannot read cron"),
        ('{"jobs": {"brief": {"every": "0.5s", "message": "m"}}}', "jobs.brief: cannot read every"),
        ('{"jobs": {"brief": {"message": "m"}}}', "jobs.brief: give either"),
        (
            '{"jobs": {"b": {"cron": "0 3 * * *", "activeHours": "08:00-23:00", "message": "m"}}}',
            "never comes due",
        ),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("{}" + " " * 2**20, "limit of 1 MiB", id="large"),
    ],
)
def test_a_fault_is_named(source, cause):
    with pytest.raises(ClawminiError) as raised:
        parse_settings(source.encode())
    assert cause in str(raised.value)


def test_no_setting_comes_from_the_environment(idle):
    stray = {"MODEL": "openai/x", "model": "openai/x", "TIMEZONE": "Asia/Tokyo", "timestampPrefix": "false"}
    idle.settings_file.write_text("{}")
    assert " UTC] hi" in idle.cli("send", "hi", env=os.environ | stray | {"TZ": "UTC"}).stdout


@pytest.mark.parametrize(
    ("variable", "label"), [("Asia/Kolkata", "GMT+5:30"), ("JST-9", "GMT+9"), ("UTC0", "UTC")]
)
def test_the_zone_follows_the_systems_even_when_that_is_a_rule(world, monkeypatch, variable, label):
    world.configure(timezone=None).send("before")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", variable)
        world.send("after")
    time.tzset()
    assert world.provider.last.texts[1].endswith(f" {label}] after")


def test_a_key_comes_live_from_the_env_file_and_else_from_the_environment(world, monkeypatch):
    monkeypatch.setenv("CLAWMINI_OPENAI_CHAT_API_KEY", "from-shell")
    monkeypatch.setenv("OPENAI_API_KEY", "usual")
    for line, expected in [("", "from-shell"), ("one", "one"), ("${OPENAI_API_KEY}", "${OPENAI_API_KEY}")]:
        (world.folder / ".env").write_text(f'export CLAWMINI_OPENAI_CHAT_API_KEY="{line}"\r\n', "utf-8-sig")
        world.send("hi")
        assert world.provider.last.headers["Authorization"] == f"Bearer {expected}"


def test_a_missing_key_names_the_file_and_loses_no_message(world):
    world.configure(providers={}, model="anthropic/x")
    assert f"put ANTHROPIC_API_KEY=... in {world.folder}/.env" in world.fails("send", "hi")
    assert world.said() == ["hi"]


def test_a_new_port_applies_without_a_request(world):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    world.configure(port=port)
    until(lambda: world.presence.port == port)
    world.provider.will(say("moved"))
    assert world.send("hi") == "moved"


def test_the_example_works_when_copied_and_fits_the_schema(idle):
    shutil.rmtree(idle.folder)
    shutil.copytree(ROOT / ".clawmini.example", idle.folder)
    assert idle.cli("send", "hi").stdout.startswith("A model would receive: [")
    example = json.loads(idle.settings_file.read_text())
    schema = json.loads((idle.folder / example["$schema"]).read_text())
    jsonschema.validate(example, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"timestampPrefx": False}, schema)
