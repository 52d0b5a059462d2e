import json
import os
import re
import subprocess

import pytest

from clawmini.connect import client_for
from clawmini.connect.launch import Launch
from clawmini.connect.routing import Gateway
from clawmini.settings.parse import parse_settings
from tests.connect.setups import SETUPS


def files_under(home):
    paths = (path for path in home.rglob("*") if path.is_file())
    kept = (path for path in paths if not {".git", ".clawmini"} & set(path.parts))
    return {path: (path.read_bytes(), path.stat().st_mode) for path in kept}


def paths_to(user, url):
    """The paths under the token by which the gateway reaches a URL."""
    providers = parse_settings(user.settings_file.read_bytes()).providers
    provider, rest = Gateway("unused", providers).find(url)
    return rf"/{user.token}/{provider.name}(@\w+)?{rest}(\"|$)"


@pytest.fixture(params=SETUPS)
def setup(request, user, tmp_path, monkeypatch):
    chosen = SETUPS[request.param]
    monkeypatch.chdir(chosen.write(tmp_path))
    for name, value in chosen.variables.items():
        monkeypatch.setenv(name, value)
    return chosen


def test_run_keeps_the_destination_or_says_why_not(setup, user, tmp_path):
    name, *words = setup.command.split()
    if setup.url:
        assert setup.url in [
            route.url.value for route in client_for(name, Launch(words, os.getcwd())).routes()
        ]
    before = files_under(tmp_path)
    if setup.run:
        assert setup.run in user.fails("run", name, *words)
    else:
        seen = json.loads(user.cli("run", name, *words).stdout)
        assert any(re.search(paths_to(user, setup.url), url) for url in seen["urls"])
        assert user.token not in " ".join(seen["words"])  # other users can read those
        assert [word for word in seen["words"] if "clawmini-" in word and os.path.exists(word)] == []
    assert files_under(tmp_path) == before


def test_connect_keeps_the_destination_and_disconnect_restores_each_file(setup, user, tmp_path):
    before = files_under(tmp_path)
    if setup.connect:
        assert setup.connect in user.fails("connect", setup.client)
    else:
        user.cli("connect", setup.client)
        urls = json.loads(subprocess.check_output(setup.command.split()))["urls"]
        if setup.connect is None:
            assert setup.url in urls
        else:
            assert any(re.search(paths_to(user, setup.url), url) for url in urls)
        user.cli("disconnect", setup.client)
    assert files_under(tmp_path) == before
