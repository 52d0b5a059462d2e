"""`send` and `remind`."""

import sys
from argparse import Namespace
from collections.abc import Iterable

from clawmini import limits
from clawmini.cli import client
from clawmini.cli.context import Context
from clawmini.cli.output import inert, note, show, write
from clawmini.errors import ClawminiError
from clawmini.names import check_chat_name, check_text


def send(arguments: Namespace) -> None:
    chat = check_chat_name(arguments.chat)
    text = check_text(" ".join(arguments.text) if arguments.text not in ([], ["-"]) else _from_stdin())
    context = Context(arguments).require_settings()
    print_turn(client.turn(context, "send", chat=chat, text=text, model=arguments.model))
    hint_if_echo(context, arguments.model)


def remind(arguments: Namespace) -> None:
    context, words = Context(arguments).require_settings(), [arguments.when, *arguments.text]
    # A time can be several words, as in `remind tomorrow 17:00 call back`.
    length = next((n for n in (4, 3, 2) if n < len(words) and _is_time(" ".join(words[:n]))), 1)
    asked = {"when": " ".join(words[:length]), "text": " ".join(words[length:]), "chat": arguments.chat}
    answer = next(client.ask(context, "remind", **asked))
    show(f"Reminder {answer['id']} is set for {answer['due']}")


def _is_time(text: str) -> bool:
    from datetime import UTC, timedelta

    from clawmini.times import parse_when, system_clock

    try:
        return bool(parse_when(text, system_clock(), UTC, ahead=True, day_at=timedelta()))
    except ClawminiError:
        return False


def print_turn(events: Iterable[tuple[str, str]]) -> None:
    """A pipe gets the model's very text."""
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


def hint_if_echo(context: Context, model: str | None) -> None:
    if (model or context.setting("model")).lower() == "echo":
        where = context.workspace.settings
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
