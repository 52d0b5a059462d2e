"""The `status` command."""

import json
from argparse import Namespace
from typing import Any

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import one_line, show, show_object
from clawmini.cli.service_manager import installed_service
from clawmini.history import database, runs, traffic
from clawmini.resources import build
from clawmini.server import pidfile
from clawmini.stamps.moment import Moment
from clawmini.stamps.style import style_for
from clawmini.times import system_clock


def status(arguments: Namespace) -> None:
    invocation = Invocation(arguments).warn()
    facts = _facts(invocation)
    if arguments.json:
        show_object(facts)
        return
    for label, text in _lines(invocation, facts):
        show(f"{label:16} {one_line(str(text))}")


def _facts(invocation: Invocation) -> dict[str, Any]:
    workspace = invocation.workspace
    daemon, service = pidfile.find(workspace), installed_service(workspace)
    before, after = style_for(invocation.setting("timestampPrefix")).stamp(
        Moment.of(system_clock(), invocation.zone)
    )
    with invocation.database() as db:
        last_runs = {name: runs.last(db, name) for name in invocation.setting("jobs") or {}}
        last_seen, unstamped = traffic.last_seen(db), [dict(row) for row in traffic.unstamped(db)]
    return {
        "workspace": workspace.folder,
        "daemon": daemon and daemon._asdict(),
        "service": service and service.path,
        "settings": invocation.values,
        "settings_error": invocation.error,
        "timezone": invocation.zone.name,
        "sample": invocation.values and f"{before}hello{after}",
        "database": workspace.database,
        "database_bytes": database.size(workspace.database),
        "last_seen": last_seen,
        "unstamped": unstamped,
        "failed_jobs": {
            name: run["error"] for name, run in last_runs.items() if run and run["outcome"] == "failed"
        },
        "missed_jobs": {
            name: run["error"] for name, run in last_runs.items() if run and run["outcome"] == "missed"
        },
    }


def describe_unstamped(invocation: Invocation, row: dict[str, Any]) -> str:
    last = invocation.local_time(row["last_at"])
    return f"{row['client']}: {row['requests']:,} request(s), the last at {last}; {row['reason']}"


def _lines(invocation: Invocation, facts: dict[str, Any]) -> list[tuple[str, object]]:
    daemon, wanted_port = facts["daemon"], invocation.setting("port")
    state = f"running: process {daemon['pid']}, port {daemon['port']}" if daemon else "stopped"
    if daemon and daemon["build"] != build():
        state += "; it is of another install, and `clawmini up` replaces it"
    elif daemon and wanted_port and wanted_port != daemon["port"]:
        state += f"; it has not got port {wanted_port}, see `clawmini logs`"
    lines = [("workspace", facts["workspace"]), ("daemon", state), ("service", facts["service"])]
    for name, value in (invocation.values or {}).items():
        if name == "timezone":
            origin = "from TZ" if facts["timezone"] in invocation.tz_variable else "the system's"
            value = value or f"{facts['timezone']} ({origin})"
        elif isinstance(value, dict):
            value = ", ".join(value)
        lines.append((name, json.dumps(value) if isinstance(value, bool) else value and str(value)[:200]))
    lines += [
        ("sample", facts["sample"]),
        ("database", f"{facts['database']} ({facts['database_bytes'] / 1e6:.1f} MB)"),
        *(("last seen", f"{name}: {invocation.local_time(at)}") for name, at in facts["last_seen"].items()),
        *(("unstamped", describe_unstamped(invocation, row)) for row in facts["unstamped"]),
        ("settings error", facts["settings_error"]),
        *(("failed job", f"{name}: {error}") for name, error in facts["failed_jobs"].items()),
        *(
            ("missed job", f"{name}: {why or 'it was too late'}")
            for name, why in facts["missed_jobs"].items()
        ),
    ]
    return [(label, text) for label, text in lines if text]
