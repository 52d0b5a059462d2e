"""Shows desktop notifications: over D-Bus on Linux, and through osascript on macOS.

No text goes on a command line, where other users could read it.
"""

import asyncio
import html
import json
import logging
import os
import re
import subprocess
import sys

from clawmini.jobs.tasks import Tasks
from clawmini.settings.live import LiveSettings

log = logging.getLogger(__name__)

_LONGEST = 500
_TIMEOUT_SECONDS = 5.0
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Notifier:
    """Shows notifications, and logs only the first failure."""

    def __init__(self, settings: LiveSettings, tasks: Tasks) -> None:
        self._settings, self._tasks = settings, tasks
        self._has_failed = False

    def notify(self, title: str, body: str) -> None:
        """Shows a notification in the background, unless they are turned off."""
        if self._settings.current().notifications:
            self._tasks.start(object(), self._show(_printable(title), _printable(body)))

    async def _show(self, title: str, body: str) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await (_on_macos if sys.platform == "darwin" else _over_dbus)(title, body)
        except Exception as error:  # a machine with no desktop can fail in many ways
            if not self._has_failed:
                log.info("no desktop notification could be shown: %s", type(error).__name__)
            self._has_failed = True


def _printable(text: str) -> str:
    text = _UNPRINTABLE.sub(" ", text).strip()
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


async def _over_dbus(title: str, body: str) -> None:
    from jeepney import DBusAddress, new_method_call
    from jeepney.io.asyncio import open_dbus_router
    from jeepney.wrappers import unwrap_msg

    name = "org.freedesktop.Notifications"
    server = DBusAddress("/org/freedesktop/Notifications", bus_name=name, interface=name)
    # A service can start before the desktop has told systemd where the bus is.
    bus = os.environ.get("DBUS_SESSION_BUS_ADDRESS") or f"unix:path={os.environ['XDG_RUNTIME_DIR']}/bus"
    async with open_dbus_router(bus) as router:
        (features,) = unwrap_msg(await router.send_and_get_reply(new_method_call(server, "GetCapabilities")))
        if "body-markup" in features:
            body = html.escape(body, quote=False)
        call = new_method_call(
            server, "Notify", "susssasa{sv}i", ("clawmini", 0, "", title, body, [], {}, -1)
        )
        unwrap_msg(await router.send_and_get_reply(call))


async def _on_macos(title: str, body: str) -> None:
    script = (  # JSON's strings are JavaScript's
        "const app = Application.currentApplication(); app.includeStandardAdditions = true;"
        f"app.displayNotification({json.dumps(body)}, {json.dumps({'withTitle': title})})"
    )
    await asyncio.to_thread(
        subprocess.run,
        ["osascript", "-l", "JavaScript", "-"],
        input=script.encode(),
        capture_output=True,
        check=True,
        timeout=_TIMEOUT_SECONDS,
    )
