"""Edits a client's files for `connect`, and takes the edits back for `disconnect`.

A URL is replaced where it is written, or added where the client would look for it. It is never copied to
another place, where it could have a different precedence and so receive another host's API key.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from typing import NamedTuple

from clawmini.connect import files
from clawmini.connect.client import Client, McpEntry
from clawmini.connect.launch import check_git_ignores, read_text
from clawmini.connect.routing import GATEWAY_URL, Plan
from clawmini.errors import ClawminiError
from clawmini.settings.values import Provider
from clawmini.workspace import Workspace, write_file

Texts = dict[str, str | None]  # by path; None for a file that does not exist


class Change(NamedTuple):
    """What was done to one file. It holds no copy of the file, which can have API keys in it."""

    path: str
    mode: int | None  # as it was; None if the file is new
    digest: str  # of the text that was written
    patch: list[tuple[int, int, str]]  # for each edit: the span that it wrote, and what stood there
    added: list[tuple[files.Keys, files.Value, int]]  # keys, value, and how many of the keys existed

    def undo(self, text: str, urls: dict[str, str]) -> str | None:
        """Returns the text without this change, also if it was edited since; None to delete the file."""
        if _digest(text) == self.digest:
            for start, end, old in reversed(self.patch):
                text = text[:start] + old + text[end:]
            return None if self.mode is None else text
        for keys, value, depth in reversed(self.added):
            text = files.remove(self.path, text, keys, value, depth)
        for url in sorted(urls, key=len, reverse=True):
            text = text.replace(url, urls[url])
        return None if self.mode is None and re.fullmatch(r"[\s{}]*", text) else text


class Connection(NamedTuple):
    """The record of a client's connection. It is kept outside the workspace, which it can outlive."""

    client: str
    workspace: str
    urls: dict[str, str]  # each gateway URL, and the URL that it stands for
    changes: list[Change]

    @classmethod
    def load(cls, client: str) -> "Connection | None":
        if (text := read_text(path := _record_path(client))) is None:
            return None
        try:
            _, workspace, urls, changes = json.loads(text)
            return cls(client, workspace, urls, [Change(*change) for change in changes])
        except (ValueError, TypeError):
            raise ClawminiError(f"{path} is damaged; delete it, and edit {client}'s files by hand") from None

    def save(self) -> None:
        os.makedirs(os.path.dirname(_record_path(self.client)), 0o700, exist_ok=True)
        write_file(_record_path(self.client), json.dumps(self).encode())

    def forget(self) -> None:
        os.unlink(_record_path(self.client))

    def undone(self) -> Texts:
        """Returns each changed file as it would be without the connection."""
        texts = ((change, read_text(change.path)) for change in self.changes)
        return {change.path: change.undo(text, self.urls) for change, text in texts if text is not None}

    def revert(self) -> tuple[Texts, Texts]:
        """Disconnects the client, and returns its files before and after."""
        texts = self.undone()
        before = {path: read_text(path) for path in texts}
        for path, text in texts.items():
            files.parse(path, text or "")  # raises if the user has left a syntax error in it
        _write_all(texts, self.modes)
        self.forget()
        return before, texts

    @property
    def modes(self) -> dict[str, int | None]:
        return {change.path: change.mode for change in self.changes}


def _record_path(client: str) -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "clawmini", f"{client}.json")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def apply(
    plan: Plan, client: Client, workspace: Workspace, earlier: Connection | None, mcp: McpEntry | None
) -> tuple[Texts, Texts]:
    """Connects a client in place of any earlier connection, and returns its files before and after."""
    launch = client.launch
    edits: dict[str, dict[files.Keys, files.Value]] = {}
    for route, url in plan.urls.items():
        for setting in client.edits(route, url):
            edits.setdefault(setting.source, {}).setdefault(setting.keys, setting.value)
    # An entry that the user has made stays theirs.
    if mcp and launch.read(mcp.path).at(mcp.section, "clawmini").values is None:
        edits.setdefault(mcp.path, {})[mcp.section, "clawmini"] = mcp.value
    texts: Texts = dict(launch.drafts)
    modes = earlier.modes if earlier else {}
    connection = Connection(
        client.name, workspace.folder, {url: r.url.value for r, url in plan.urls.items()}, []
    )
    for path, settings in edits.items():
        old = launch.text(path)
        mode = modes.pop(path, _mode_of(path))
        text, change = _edit(path, old, settings, None if old is None else mode or 0o600)
        if workspace.token() in text:
            check_git_ignores(path)
        else:
            modes[path] = mode
        texts[path] = text
        connection.changes.append(change)
    if plan.providers:
        texts[workspace.settings] = _with_providers(workspace.settings, plan.providers)
        modes[workspace.settings] = _mode_of(workspace.settings)
    before = {path: read_text(path) for path in texts}
    for path in texts:
        _check_can_replace(path)
    connection.save()  # first, so that even a crash leaves no edit that cannot be undone
    try:
        _write_all(texts, modes)
    except OSError:
        (earlier.save if earlier else connection.forget)()
        raise
    return before, texts


def _with_providers(path: str, providers: list[Provider]) -> str:
    """Returns the text of clawmini's settings.json with these providers added."""
    from clawmini.settings.parse import parse_settings

    text = read_text(path) or ""
    section = next((key for key in files.parse(path, text) if key.lower() == "providers"), "providers")
    for provider in providers:
        text = files.put(path, text, (section, provider.name, "api"), provider.api)
        text = files.put(path, text, (section, provider.name, "baseUrl"), provider.base_url)
    parse_settings(text.encode())
    return text


def _edit(
    path: str, old: str | None, edits: dict[files.Keys, files.Value], mode: int | None
) -> tuple[str, Change]:
    """Returns a file's new text, and the record that undoes it."""
    text, patch, added = old or "", [], []
    for keys, value in edits.items():
        values = files.parse(path, text)
        if not files.dig(values, keys):
            depth = next(n for n in range(len(keys) - 1, -1, -1) if files.dig(values, keys[:n]) is not None)
            added.append((keys, value, depth))
        before, text = text, files.put(path, text, keys, value)
        start = _shared_length(before, text)
        rest = _shared_length(before[start:][::-1], text[start:][::-1])
        patch.append((start, len(text) - rest, before[start : len(before) - rest]))
    return text, Change(path, mode, _digest(text), patch, list(added))


def _shared_length(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _mode_of(path: str) -> int | None:
    return os.stat(path).st_mode & 0o777 if os.path.exists(path) else None


def _check_can_replace(path: str) -> None:
    if not os.path.exists(real := os.path.realpath(path)):
        return
    if not os.stat(real).st_mode & 0o200:
        raise ClawminiError(f"{real} is read-only")
    if os.stat(real).st_nlink > 1:
        raise ClawminiError(f"{real} is a hard link, which an edit would break; make it a symbolic one")


def _write_all(texts: Texts, modes: dict[str, int | None]) -> None:
    """Writes every file, or after a failure none. A file that is not in `modes` is made private."""
    done: list[tuple[str, str | None, int | None]] = []
    try:
        for path, text in texts.items():
            before = (path, read_text(path), _mode_of(path))
            _write(path, text, modes.get(path))
            done.append(before)
    except OSError:
        for before in done:
            with suppress(OSError):
                _write(*before)
        raise


def _write(path: str, text: str | None, mode: int | None) -> None:
    real = os.path.realpath(path)  # a symbolic link stays one
    if text is None:
        with suppress(FileNotFoundError):
            os.unlink(real)
        return
    os.makedirs(os.path.dirname(real), exist_ok=True)
    write_file(real, text.encode())
    if mode is not None and not GATEWAY_URL.search(text):  # two clients can share a file, such as ~/.env
        os.chmod(real, mode)
