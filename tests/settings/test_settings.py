import errno
import json
import os
import re
import shutil
import socket
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clawmini.errors import ClawminiError
from clawmini.settings import live, watcher
from clawmini.settings.parse import load_settings, parse_settings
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
    broken = '{"timezone": "Asia/Tokyo"]'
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
    assert idle.pidfile is None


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
        ('{"timezone": "EST"}', 'is an abbreviation; name a place, such as "America/New_York"'),
        ('{"timezone": "jst"}', 'such as "Asia/Tokyo"'),
        ('{"timezone": "GMT+8"}', "is an offset"),
        ('{"providers": {"p": {"baseUrl": "http://h/v1/chat/completions"}}}', "without its last part"),
        ("[]", "must hold an object"),
        ('{"source": 1}', 'unknown key "source"'),
        ('{/* a\nb */ "tools": no}', "line 2, column 15: expecting value"),
        ('{"tools": true,, }', "line 1, column 1"),
        ('// {"timestampPrefix": false}', "the file is empty"),
        ("{“tools”: false}", "curly quotes"),
        ("{‘tools’: false}", "curly quotes"),
        ('{"model": "echo”,\n"tools": false}', "curly quotes"),
        ('{"tools":\xa0false}', "line 1, column 10: this is a no-break space"),
        pytest.param('"' + '\\"' * 400_000 + "\n" + "/* " * 50_000, "line 1", id="unclosed"),
        ('{"model": "gpt-5"}', "PROVIDER/MODEL"),
        ('{"model": "opnai/gpt-5"}', 'did you mean "openai"'),
        ('{"toolStampInterval": 5}', 'toolStampInterval: give a duration such as "5m"'),
        ('{"port": true}', "port: give a number"),
        ('{"providers": {"OpenAI": {"baseUrl": "http://other.example"}}}', "is predefined"),
        ('{"providers": {"p": {"baseUrl": "localhost:8080"}}}', "providers.p.baseUrl: give a URL"),
        ('{"providers": {"p": {"baseUrl": "http://h", "apiKey": "x"}}}', "providers.p: keys belong in .env"),
        ('{"jobs": {"brief": {"cron": "0 25 * * *", "message": "m"}}}', "jobs.brief: cannot read cron"),
        ('{"jobs": {"brief": {"every": "1M", "message": "m"}}}', "jobs.brief: cannot read every"),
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
def test_a_fault_is_named(tmp_path, source, cause):
    (file := tmp_path / "settings.json").write_text(source)
    with pytest.raises(ClawminiError) as raised:
        load_settings(str(file))
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        ({}, 300.0),
        ({"toolStampInterval": "1 Hour"}, 3600.0),
        ({"toolStampInterval": False}, None),
        ({"toolStampInterval": "off"}, None),
        ({"timestampPrefix": False}, None),
    ],
)
def test_the_tool_stamp_interval_is_in_seconds_and_off_with_the_stamps(values, seconds):
    assert parsed(**values).tool_stamp_seconds == seconds


def test_comments_and_trailing_commas_are_read(world):
    world.settings_file.write_text(f"""// mine
    {{
      "_comment": "one", "_comment": ["two"], "//": "three",
      "model": "local/m", # it's "local"
      "providers": {{"_comment": "four", "local": {{"baseUrl": "{world.provider.url}", /* }} */ }},}},
      "timestampPrefix": false, // true,
    }}""")
    world.send("hello")
    assert world.provider.last.texts == ["hello"]


@given(
    st.lists(st.sampled_from(["//", "/*", "*/", "#", ",", " ", "}", "]", '"', "\\", "\n", "“"])).map("".join)
)
def test_nothing_inside_a_string_is_a_comment(text):
    assert parse_settings(f'{{"systemPrompt": {json.dumps(text)}, /**/}}'.encode()).system_prompt == text


def test_a_folder_in_place_of_the_file_does_not_undo_an_opt_out(world, monkeypatch):
    monkeypatch.setattr(live, "ABSENT_SECONDS", 60)
    world.configure(timestampPrefix=False).send("before")
    world.settings_file.unlink()
    world.settings_file.mkdir()
    world.send("after")
    assert world.provider.last.texts == ["before", "after"]


@pytest.mark.parametrize("version", [[], ["0.0.1+00000000"]])
def test_a_snapshot_of_another_version_is_made_anew(idle, version):
    file = Path(idle.workspace.data_file("last-good-settings.json"))
    old = json.dumps([idle.configure(timestampPrefix=False).settings_file.read_text(), {"gone": 1}, *version])
    file.write_text(old)
    idle.cli("jobs")
    assert json.loads(file.read_text())[1]["timestampPrefix"] is False
    file.write_text(old)
    idle.settings_file.write_text("{")  # its last good settings still count
    assert idle.objects("status")[0]["settings"]["timestampPrefix"] is False


def test_a_command_imports_pydantic_only_after_an_edit(idle):
    def imports(*words):
        return idle.cli(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr

    idle.configure(jobs={"brief": {"cron": "@daily", "message": "m"}})
    assert "pydantic_settings" in imports("status")
    assert [name for name in ("status", "jobs", "history", "preview") if "pydantic" in imports(name)] == []


def test_no_setting_comes_from_the_environment(idle):
    stray = {"MODEL": "openai/x", "model": "openai/x", "TIMEZONE": "Asia/Tokyo", "timestampPrefix": "false"}
    idle.settings_file.write_text("{}")
    assert " UTC] hi" in idle.cli("send", "hi", env=os.environ | stray | {"TZ": "UTC"}).stdout


@pytest.mark.parametrize(
    ("variable", "label"),
    [
        ("Asia/Kolkata", "GMT+5:30"),
        (":Asia/Tokyo", "GMT+9"),
        (str(files("tzdata") / "zoneinfo/Asia/Tokyo"), "GMT+9"),
        ("JST-9", "GMT+9"),
        ("<+0330>-3:30", "GMT+3:30"),
        ("CST6CDT,M3.2.0,M11.1.0", "CDT"),
        ("UTC0", "UTC"),
    ],
)
def test_the_zone_follows_the_systems_even_when_that_is_a_rule(world, monkeypatch, variable, label):
    world.configure(timezone=None).send("before")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", variable)
        world.send("after")
    assert world.provider.last.texts[1].endswith(f" {label}] after")


def with_tz(variable):
    return {"env": os.environ | {"TZ": variable}}


@pytest.mark.parametrize(
    ("variable", "hint"),
    [
        ("CST", "America/Chicago"),
        ("America/New_Yrok", "America/New_York"),
        ("America", "zone"),
        ("/no", "zone"),
    ],
)
def test_a_tz_that_names_no_zone_gives_the_systems_and_every_command_says_why(idle, variable, hint):
    system = json.loads(idle.configure(timezone=None).cli("status", "--json", **with_tz("")).stdout)[
        "timezone"
    ]
    for command in (["send", "hi"], ["history"], ["status"]):
        assert re.search(f"warning: TZ: .*{hint}", idle.cli(*command, **with_tz(variable)).stderr)
    assert idle.column("SELECT DISTINCT timezone FROM history WHERE role = 'user'") == [system]


def test_the_daemons_zone_is_in_force_for_every_command_while_it_runs(idle):
    idle.configure(timezone=None).cli("send", "hi", **with_tz("Asia/Tokyo"))
    status = idle.cli("status", **with_tz("America/New_York"))
    assert "Asia/Tokyo (from TZ)" in status.stdout
    assert "the daemon was started in Asia/Tokyo" in status.stderr
    assert idle.cli("status", **with_tz("Asia/Tokyo")).stderr == ""
    idle.cli("down")
    status = idle.cli("status", **with_tz("America/New_York"))
    assert ("America/New_York (from TZ)" in status.stdout, status.stderr) == (True, "")


def test_a_key_comes_live_from_the_env_file_and_else_from_the_environment(world, monkeypatch):
    monkeypatch.setenv("CLAWMINI_OPENAI_CHAT_API_KEY", "from-shell")
    monkeypatch.setenv("OPENAI_API_KEY", "usual")
    for line, expected in [("", "from-shell"), ("one", "one"), ("${OPENAI_API_KEY}", "${OPENAI_API_KEY}")]:
        (world.folder / ".env").write_text(f'export CLAWMINI_OPENAI_CHAT_API_KEY="{line}"\r\n', "utf-8-sig")
        world.send("hi")
        assert world.provider.last.headers["Authorization"] == f"Bearer {expected}"


@pytest.mark.parametrize(
    "line",
    [
        *('{}="secret', "{}: secret", "set {}=secret", "{} secret", "secret"),
        *('$env:{}="secret"', '"{}"="secret"', "{}:=secret", "\u200b{}=secret"),
    ],
)
def test_an_unreadable_line_of_the_env_file_is_named_and_not_shown(world, line):
    variable = "CLAWMINI_OPENAI_CHAT_API_KEY"
    (world.folder / ".env").write_text(f"# keys\r\nOTHER=1\r\n\r\n{line.format(variable)}\r\n")
    error = world.send("hi").error
    assert error == f"{world.folder}/.env: cannot read line 4; write it as NAME=value"
    assert world.provider.requests == []


def test_an_unreadable_line_about_something_else_leaves_a_key_in_use(world):
    (world.folder / ".env").write_text("my keys\nCLAWMINI_OPENAI_CHAT_API_KEY=one\n")
    world.send("hi")
    assert world.provider.last.headers["Authorization"] == "Bearer one"


def test_a_missing_key_names_the_file_and_loses_no_message(world):
    world.configure(providers={}, model="anthropic/x")
    assert f"put ANTHROPIC_API_KEY=... in {world.folder}/.env" in world.fails("send", "hi")
    assert world.said() == ["hi"]


def move_port(world, file):
    """Saves a new port in `file`, and waits for the idle daemon to move there."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    file.write_text(json.dumps(world.settings | {"port": port}))
    until(lambda: world.pidfile.port == port)


def test_the_watcher_applies_an_edit_without_a_request(world):
    move_port(world, world.settings_file)
    world.provider.will(say("moved"))
    assert world.send("hi") == "moved"


def test_the_watcher_follows_a_symlink_wherever_it_points(world):
    for name in ("dotfiles", "others", "others"):  # the last one replaces the folder
        shutil.rmtree(world.root / name, ignore_errors=True)
        (world.root / name).mkdir()
        target = world.root / name / "clawmini.json"
        target.write_text(json.dumps(world.settings))
        if world.settings_file.resolve() != target.resolve():
            (world.folder / "link").symlink_to(target)
            (world.folder / "link").replace(world.settings_file)
        move_port(world, target)
        move_port(world, target)


def test_the_daemon_polls_when_the_system_has_no_watches_left(new_world, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    monkeypatch.setattr(watcher.Observer, "schedule", refuse)
    world = new_world().start()
    move_port(world, world.settings_file)
    assert "inotify watch limit reached" in world.log()


def test_an_opt_out_does_not_wait_for_the_watcher(new_world, monkeypatch):
    monkeypatch.setattr(watcher.Watcher, "on_any_event", lambda *_: None)
    world = new_world().start()
    world.configure(timestampPrefix=False).send("hello")
    assert world.provider.last.texts == ["hello"]


def test_the_example_works_when_copied_and_fits_the_schema(idle):
    shutil.rmtree(idle.folder)
    shutil.copytree(ROOT / ".clawmini.example", idle.folder)
    assert idle.cli("send", "hi").stdout.startswith("A model would receive: [")
    example = json.loads(idle.settings_file.read_text())
    schema = json.loads((idle.folder / example["$schema"]).read_text())
    jsonschema.validate(example, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"timestampPrefx": False}, schema)
