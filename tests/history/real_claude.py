"""Checks that the real Claude Code finds yesterday's message after `connect claude --mcp`.

    python -m tests.history.real_claude

`claude` must be on PATH. It needs Linux, since it moves into namespaces with only loopback.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.provider import Provider
from tests.support.replies import say
from tests.support.world import World

TOOL = "mcp__clawmini__search_history"
QUIET = ("DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC")


def model(request):
    """Searches if it can, and repeats what it finds."""
    if found := re.search(r'\[clawmini history[^"]*', json.dumps(request.messages)):
        return say(found[0])
    if TOOL in [tool["name"] for tool in request.json.get("tools", [])]:
        return say(calls=[(TOOL, {"query": "backfill", "since": "2 days"})])
    return say(calls=[("ToolSearch", {"query": f"select:{TOOL}"})])  # it loads a server's tools on demand


def check(home):
    with Provider() as provider, World(home, provider) as world:
        world.now = datetime.now(UTC) - timedelta(days=1)
        world.start().send("The backfill stalls at row 4071")
        world.now, provider.usual = None, model
        (home / ".claude").mkdir()
        (home / ".claude/settings.json").write_text(
            json.dumps({"env": {"ANTHROPIC_BASE_URL": provider.url.removesuffix("/v1")}})
        )
        (home / "systemctl").symlink_to("/bin/false")  # so that `connect` installs no service
        environment = dict.fromkeys(QUIET, "1") | {"PATH": f"{home}:{os.environ['PATH']}", "HOME": str(home)}
        environment["ANTHROPIC_API_KEY"] = "made-up"
        world.cli("connect", "claude", "--mcp", env=environment)
        command = ["claude", "-p", "Where did the backfill stall?", "--allowedTools", TOOL]
        done = subprocess.run(
            command, env=environment, cwd=home, input="", capture_output=True, text=True, timeout=200
        )
        print(done.stdout, done.stderr, f"status {done.returncode}, {len(provider.requests)} requests")
        assert "row 4071" in done.stdout
        assert "Where did" not in done.stdout, "the search found its own question"
        world.cli("disconnect", "claude", env=environment)
        assert not json.loads((home / ".claude.json").read_text()).get("mcpServers")


if __name__ == "__main__":
    if os.getpid() != 1:
        unshare = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", [*unshare, sys.executable, "-um", __spec__.name])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
