import os
import sys

import pytest

from clawmini.connect import KNOWN
from tests.connect.setups import PROVIDERS

# Stands in for a client: prints its routes, as clawmini reads them from what it was started with.
STAND_IN = """#!{python}
import json, os, sys
from clawmini.connect import client_for
from clawmini.connect.launch import Launch
routes = client_for(os.path.basename(sys.argv[0]), Launch(sys.argv[1:], os.getcwd())).routes()
extensions = [open(word).read() for word in sys.argv if word.endswith(".mjs")]
print(json.dumps({{"urls": [route.url.value for route in routes] + extensions, "words": sys.argv[1:]}}))
"""
_KEPT = ("PATH", "HOME", "LANG", "TMPDIR", "PYTEST_CURRENT_TEST")


@pytest.fixture(autouse=True)
def programs(users_environment, monkeypatch, tmp_path_factory):
    """Hides the user's own clients, their variables, and the service manager."""
    for name in os.environ.keys() - set(_KEPT):
        monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("programs")
    scripts = dict.fromkeys(KNOWN, STAND_IN.format(python=sys.executable))
    for name, script in (scripts | dict.fromkeys(("systemctl", "launchctl"), "#!/bin/sh\nexit 1\n")).items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder


@pytest.fixture
def user(new_world, tmp_path, monkeypatch):
    """A workspace with the setups' providers, and commands that start in the home folder."""
    monkeypatch.chdir(tmp_path)
    return new_world().configure(providers=PROVIDERS, model="echo").start()
