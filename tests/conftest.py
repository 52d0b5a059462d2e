import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.provider import Provider
from tests.support.world import APIS, World

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

USERS_PLACES = (
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the trials at full size")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CLAWMINI_TESTS_FORBID_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture
def scale(request):
    """Picks between a trial's quick size and its full one."""
    return lambda quick, full: full if request.config.getoption("--full") else quick


@pytest.fixture(autouse=True)
def users_environment(monkeypatch, tmp_path):
    """Hides the user's keys, home and desktop from each test. Only pip needs them, for its settings."""
    original = dict(os.environ)
    for name in list(os.environ):
        ours = name.startswith("CLAWMINI_") and not name.startswith("CLAWMINI_TESTS_")
        if ours or name.endswith(("_API_KEY", "_BASE_URL", "_API_BASE")) or name in USERS_PLACES:
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return original


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def new_world(tmp_path, provider):
    """Makes workspaces whose daemons have not been started."""
    with ExitStack() as stack:
        numbers = iter(range(10_000))
        yield lambda name=None: stack.enter_context(World(tmp_path / (name or f"w{next(numbers)}"), provider))


@pytest.fixture
def idle(new_world):
    """A workspace whose daemon, if a command starts it, is a process of its own on the real clock."""
    return new_world()


@pytest.fixture
def world(new_world):
    """A workspace whose daemon runs in a thread, on a clock that the test sets."""
    return new_world().at("2026-03-30 09:07").start()


@pytest.fixture(params=APIS)
def api(request):
    return request.param
