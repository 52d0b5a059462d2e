"""The commands and their options, as a table. Only the command that is called gets a parser."""

import argparse
import os
from typing import Any, NoReturn

from clawmini import __version__
from clawmini.connect import CONNECTABLE
from clawmini.errors import ClawminiError, suggest
from clawmini.names import DEFAULT_CHAT

ALL = 2**53  # what -n 0 stands for

Option = tuple[tuple[str, ...], dict[str, Any]]


def _option(*names: str, **details: Any) -> Option:
    return names, details


def _flag(*names: str, help: str) -> Option:
    return _option(*names, action="store_true", help=help)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise argparse.ArgumentTypeError("give a whole number")
    return int(text) or ALL


def _project(text: str) -> str:
    """Makes a path absolute, and leaves a folder's bare name as it is."""
    return os.path.abspath(os.path.expanduser(text)) if "/" in text or text in (".", "..", "~") else text


def _last(default: int) -> Option:
    return _option("-n", type=_count, default=default, help=f"how many; 0 for all (default {default})")


_TO_CHAT = _option("--chat", default=DEFAULT_CHAT, metavar="NAME", help=f"the chat (default: {DEFAULT_CHAT})")
_ONE_CHAT = _option("--chat", metavar="NAME", help="only this chat")
_MODEL = _option("--model", metavar="PROVIDER/MODEL", help="in place of the model in the settings")
_JSON = _flag("--json", help="print JSON, one object a line")
_FOLLOW = _flag("-f", "--follow", help="go on printing what is added")
_SINCE = _option("--since", metavar="WHEN", help="such as 2h, yesterday, 14:30 or 2026-03-30")
_UNTIL = _option("--until", metavar="WHEN", help="likewise; a day is included whole")
_CLIENT = _option("--client", metavar="NAME", help="only chats of this program; clawmini for its own")
_PROJECT = _option(
    "--project", type=_project, metavar="DIR", help="only chats in this folder, by path or name"
)

# name: the module and function, the summary, the options
COMMANDS: dict[str, tuple[str, str, list[Option]]] = {
    "init": ("lifecycle.init", "make .clawmini/ here", []),
    "send": (
        "send.send",
        "send a message and print the reply",
        [_option("text", nargs="*", help="the message; read from stdin if left out"), _TO_CHAT, _MODEL],
    ),
    "chat": ("terminal.chat", "talk in the terminal", [_TO_CHAT, _MODEL]),
    "web": ("lifecycle.web", "open the web page", [_flag("--no-open", help="only print its address")]),
    "preview": (
        "preview.preview",
        "show the request that a chat gives now",
        [_TO_CHAT, _MODEL, _flag("--json", help="print the request's very bytes")],
    ),
    "history": (
        "history.history",
        "show or search messages",
        [
            *(_ONE_CHAT, _CLIENT, _PROJECT, _last(20), _SINCE, _UNTIL, _FOLLOW, _JSON),
            _option("--role", choices=["user", "assistant", "system", "tool"], help="user is what you wrote"),
            _option("--search", metavar="TEXT", help='find words, their starts or "a phrase", newest first'),
            _flag("--all", help="also other branches, quiet heartbeats, system prompts and client context"),
        ],
    ),
    "chats": (
        "chats.chats",
        "list chats, rename one, or delete some",
        [
            _option("action", nargs="?", choices=["rename", "delete"]),
            *(_option("name", nargs="?"), _option("new", nargs="?", help="its new name")),
            *(_CLIENT, _PROJECT, _SINCE, _last(50), _JSON),
            _option("--before", metavar="WHEN", help="delete every chat that has been idle since then"),
            _flag("-y", "--yes", help="delete without asking"),
        ],
    ),
    "sql": ("tables.sql", "run a read-only query", [_option("query"), _JSON]),
    "stats": (
        "tables.stats",
        "show requests, tokens, cost and cache misses",
        [
            *(_ONE_CHAT, _CLIENT, _PROJECT, _last(10), _UNTIL, _JSON),
            _option("--since", metavar="WHEN", default="30d", help="such as 2h or 2026-03-30 (default 30d)"),
            _option(
                "--by",
                choices=["day", "chat", "model", "client", "project", "reason", "break"],
                help="only this table",
            ),
        ],
    ),
    "mcp": ("mcp.mcp", "let an agent search the history: a read-only MCP server on stdio", []),
    "import": (
        "importing.import_history",
        "add history from Claude Code, Codex, opencode, ChatGPT, Claude.ai or clawmini",
        [
            _option("source", nargs="?", help="a file, zip or folder; claude or codex; - for stdin"),
            _option("--chat", metavar="NAME", help="the name for a chat of clawmini's"),
            _flag("--deleted", help="also bring back other tools' chats that you have deleted here"),
        ],
    ),
    "export": (
        "transfer.export",
        "print history as JSON Lines",
        [_ONE_CHAT, _flag("--markdown", help="print Markdown, for reading")],
    ),
    "backup": ("transfer.backup", "copy the database, also while the daemon writes", [_option("file")]),
    "connect": (
        "connect.connect",
        "make a client use the gateway from now on, or list the clients",
        [
            _option("client", nargs="?", help=", ".join(CONNECTABLE)),
            _flag("--mcp", help="also let it search all history"),
            _JSON,
        ],
    ),
    "disconnect": ("connect.disconnect", "undo what `connect` changed", [_option("client")]),
    "url": ("lifecycle.url", "print the gateway's base URL for a provider", [_option("provider")]),
    "run": (
        "run.run",
        "run a command with its model traffic through the gateway",
        [
            _option("--provider", metavar="NAME", help="the provider that the command sends its requests to"),
            _option("command", nargs="..."),
        ],
    ),
    "jobs": (
        "jobs.jobs",
        "list jobs and reminders, run a job, or cancel a reminder",
        [
            _option("action", nargs="?", choices=["run", "cancel"]),
            _option("which", nargs="?", metavar="NAME|ID"),
            _JSON,
        ],
    ),
    "remind": (
        "send.remind",
        "have a message sent to a chat later",
        [_option("when", help="such as 20m, 17:30 or 'tomorrow 9:00'"), _option("text", nargs="+"), _TO_CHAT],
    ),
    "up": ("lifecycle.up", "start the daemon", []),
    "down": ("lifecycle.down", "stop the daemon", []),
    "status": ("status.status", "show the workspace, the daemon and the settings", [_JSON]),
    "logs": ("lifecycle.logs", "print the daemon's log", [_FOLLOW]),
    "serve": (
        "lifecycle.serve",
        "run the daemon in the foreground",
        [_flag("--detach", help=argparse.SUPPRESS), _flag("--service", help=argparse.SUPPRESS)],
    ),
    "service": (
        "service.service",
        "start the daemon at login",
        [_option("action", choices=["install", "uninstall", "show"])],
    ),
}


# clawmini is in English, and looking for translations of argparse's own words takes two milliseconds.
vars(argparse)["_"] = lambda text: text


class _Parser(argparse.ArgumentParser):
    def __init__(self, name: str, **details: Any) -> None:
        # With a width given, argparse does not import shutil to ask the terminal for one.
        super().__init__(
            name, formatter_class=lambda prog: argparse.RawTextHelpFormatter(prog, width=100), **details
        )
        self.add_argument("--workspace", metavar="DIR", help="the .clawmini folder to use")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see `{self.prog} --help`\n")


def parse(words: list[str]) -> argparse.Namespace:
    workspace, (name, *rest) = (None, words) if words and words[0] in COMMANDS else _parse_top(words)
    handler, summary, options = COMMANDS[name]
    parser = _Parser(f"clawmini {name}", description=summary)
    for names, details in options:
        parser.add_argument(*names, **details)
    parser.set_defaults(handler=handler, workspace=workspace)
    if name == "run":  # its words are another program's
        return parser.parse_args(rest)
    _check_encoding(words)
    # Letting options stand between other words takes argparse a millisecond.
    may_mix = any(names[0][0] != "-" for names, _ in options) and any(word[:1] == "-" for word in rest)
    return parser.parse_intermixed_args(rest) if may_mix and "--" not in rest else parser.parse_args(rest)


def _parse_top(words: list[str]) -> tuple[str | None, list[str]]:
    """Reads the options before a command. Returns the workspace, and the command with its words."""
    listing = "\n".join(f"  {name:10} {summary}" for name, (_, summary, _) in COMMANDS.items())
    top = _Parser(
        "clawmini", description="Gives language models a sense of time.", epilog=f"commands:\n{listing}"
    )
    top.add_argument("--version", action="version", version=f"clawmini {__version__}")
    top.add_argument("command", nargs="...", help="one of those below; each has its own --help")
    given = top.parse_args(words)
    if not given.command:
        top.print_help()
        top.exit()
    if (name := given.command[0]) not in COMMANDS:
        top.error(f"there is no command {name[:40]!r}{suggest(name, list(COMMANDS))}")
    return given.workspace, given.command


def _check_encoding(words: list[str]) -> None:
    try:
        os.fsencode(" ".join(words)).decode()
    except UnicodeError:
        raise ClawminiError("an argument is not in UTF-8") from None
