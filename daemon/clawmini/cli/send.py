"""The `send` and `remind` commands."""

import sys
from argparse import Namespace
from collections.abc import Iterable

from clawmini import limits
from clawmini.cli import daemon_api
from clawmini.cli.invocation import Invocation
from clawmini.cli.output import inert, note, show, write
from clawmini.errors import ClawminiError
from clawmini.names import check_chat_name, check_text


def send(arguments: Namespace) -> None:
    chat = check_chat_name(arguments.chat)
    text = check_text(" ".join(arguments.text) if arguments.text not in ([], ["-"]) else _from_stdin())
    invocation = Invocation(arguments).require_settings()
    print_turn(daemon_api.turn(invocation, "send", chat=chat, text=text, model=arguments.model))
    hint_if_echo(invocation, arguments.model)


def remind(arguments: Namespace) -> None:
    invocation = Invocation(arguments).require_settings()
    when, text = arguments.when, arguments.text[0]
    if len(arguments.text) > 1:  # some of these words may belong to the time
        from clawmini.times import system_clock
        from clawmini.typed_times import split_when

        when, text = split_when([when, *arguments.text], system_clock(), invocation.zone.rules)
    answer = next(daemon_api.request(invocation, "remind", when=when, text=text, chat=arguments.chat))
    show(f"Reminder {answer['id']} is set for {answer['due']}")


def print_turn(events: Iterable[tuple[str, str]]) -> None:
    """Prints a reply as it streams. A pipe gets the model's exact text."""
    line_is_open = False
    try:
        for kind, text in events:
            if kind == "text":
                write(inert(text) if sys.stdout.isatty() else text)
                sys.stdout.flush()
            else:
                write("\n" * line_is_open)
                note(f"note: {text}")
            line_is_open = kind == "text" and not text.endswith("\n")
    finally:
        write("\n" * line_is_open)


def hint_if_echo(invocation: Invocation, model: str | None) -> None:
    if (model or invocation.setting("model")).lower() == "echo":
        where = invocation.workspace.settings
        note(f'This is the built-in echo. For a real model, set "model": "PROVIDER/MODEL" in {where}')


def _from_stdin() -> str:
    if sys.stdin.isatty():
        note("Type the message, then Ctrl-D on a line of its own.")
    data = sys.stdin.buffer.read(limits.BODY_BYTES + 1)
    if len(data) > limits.BODY_BYTES:
        raise limits.too_large("the message")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ClawminiError("the message on stdin is not in UTF-8") from None
