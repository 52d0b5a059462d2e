"""The `chat` command: a conversation in the terminal."""

import asyncio
import re
import sys
from argparse import Namespace

from markdown_it import MarkdownIt
from prompt_toolkit import PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.key_binding import KeyBindings
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import SegmentLines
from rich.text import Text

from clawmini.cli import daemon_api
from clawmini.cli.history import POLL_SECONDS, when
from clawmini.cli.invocation import Invocation
from clawmini.cli.output import inert, one_line
from clawmini.cli.send import hint_if_echo
from clawmini.errors import ClawminiError
from clawmini.history import browse, chats
from clawmini.history.database import Connection, Record
from clawmini.names import check_chat_name

_HELP = """\
/new [NAME]  start another chat
/help        show this
/quit        leave, as Ctrl-D does
Enter sends, Alt-Enter adds a line, and Ctrl-C stops a reply. Any other line is a message."""
_EARLIER_MESSAGES = 6
_PARSER = MarkdownIt("js-default", {"html": False})  # rich's own drops whatever looks like HTML


def chat(arguments: Namespace) -> None:
    name = check_chat_name(arguments.chat)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise ClawminiError("`chat` needs a terminal; `clawmini send` reads from a pipe")
    invocation = Invocation(arguments).require_settings()
    invocation.running_daemon()
    hint_if_echo(invocation, arguments.model)
    with invocation.database() as db:
        _Terminal(arguments, db, name).run()


def _markdown(text: str) -> Markdown:
    markdown = Markdown("", hyperlinks=False)
    markdown.parsed = _PARSER.parse(inert(text))
    return markdown


class _Terminal:
    def __init__(self, arguments: Namespace, db: Connection, name: str) -> None:
        self._arguments, self._db, self._name = arguments, db, name
        self._console = Console(highlight=False)
        self._seen = browse.newest_id(db)
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        self._session: PromptSession[str] = PromptSession("> ", key_bindings=keys, prompt_continuation="  ")

    def run(self) -> None:
        self._open(self._name)
        while True:
            try:
                line = asyncio.run(self._read_line())
                if line.strip().lower() in ("/quit", "/exit"):
                    return
                self._handle(line)
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            except ClawminiError as error:
                self._say(f"error: {one_line(str(error))}", "red")

    def _handle(self, line: str) -> None:
        if line.strip().lower() == "/help":
            self._say(_HELP)
        elif new := re.fullmatch(r"(?i)/new(?: +(.+))?", line.strip()):
            self._open(check_chat_name(new[1]) if new[1] else chats.free_name(self._db, "chat"))
        elif line.strip():
            self._send(line)

    def _open(self, name: str) -> None:
        self._name = name
        self._say(f"Chat {name}. /help lists the commands.")
        if chat_id := chats.find(self._db, name):
            for message in browse.Reader(self._db).last(browse.Filter(chat_id), _EARLIER_MESSAGES):
                self._show(message)

    def _send(self, text: str) -> None:
        invocation = Invocation(self._arguments).require_settings()
        asked = {"chat": self._name, "text": text, "model": self._arguments.model}
        reply: list[str] = []
        live = Live(
            console=self._console,
            transient=True,
            refresh_per_second=10,
            get_renderable=lambda: self._end_of(reply),
        )
        try:
            with live:
                for kind, piece in daemon_api.turn(invocation, "send", **asked):
                    if kind == "notice":
                        self._say(one_line(piece))
                    reply.append(piece if kind == "text" else "\n\n")
        except KeyboardInterrupt:
            reply.append("\n\n*(stopped)*")
        finally:
            self._console.print(_markdown("".join(reply)), "")

    def _end_of(self, reply: list[str]) -> SegmentLines:
        """Returns the last screenful of a reply, since a terminal can redraw no more."""
        lines = self._console.render_lines(_markdown("".join(reply) or "..."), pad=False)
        return SegmentLines(lines[2 - self._console.height :], new_lines=True)

    async def _read_line(self) -> str:
        watcher = asyncio.create_task(self._show_arrivals())
        try:
            return await self._session.prompt_async()
        finally:
            watcher.cancel()

    async def _show_arrivals(self) -> None:
        """Shows replies to jobs and reminders, from any chat, above the line that is being typed."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            after, self._seen = self._seen, browse.newest_id(self._db)
            for message in browse.answers_to_directives(self._db, after, self._seen):
                async with in_terminal():
                    self._show(message)

    def _show(self, message: Record) -> None:
        elsewhere = "" if message["chat"] == self._name else f"  in {one_line(message['chat'])}"
        self._say(f"{browse.speaker(message)}  {when(message)}{elsewhere}")
        text = browse.body(message)
        self._console.print(_markdown(text) if message["role"] == "assistant" else Text(inert(text)))
        self._console.print()

    def _say(self, text: str, style: str = "dim") -> None:
        self._console.print(Text(text, style))
