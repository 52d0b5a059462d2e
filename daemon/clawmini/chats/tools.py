"""The tools of the daemon's own chats. Their definitions never change, so they never break the cache.

A tool that wakes a chat only stores a reminder, so no chat ever waits for another.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from clawmini.errors import ClawminiError
from clawmini.formats.message import Part, Tool, arguments_of
from clawmini.history import chats, reminders, schema
from clawmini.history.reminders import Reminder
from clawmini.names import check_chat_name
from clawmini.settings.values import Settings
from clawmini.settings.zones import zone_for, zone_name
from clawmini.stamps.moment import Moment, Zone
from clawmini.stamps.style import OFF, style_named
from clawmini.times import iso
from clawmini.typed_times import parse_when

if TYPE_CHECKING:
    from clawmini.history.store import Store

ROUNDS = 8  # of tool calls in one turn
# How many turns a turn may wake, by how many turns lie between it and a person or a job.
FAN_OUT = (8, 2, 1)


def spell_out(at: datetime, zone: Zone) -> str:
    return style_named("{weekday} {date} {time} {zone}").stamp(Moment.of(at, zone))[0]


def reminder_time(when: str, now: datetime, zone: Zone) -> datetime:
    due = parse_when(when, now, zone.rules, ahead=True)
    if due < now:
        raise ClawminiError(f"{spell_out(due, zone)} has passed")
    return due


@dataclass
class Toolbox:
    """The tools as one turn uses them."""

    store: "Store"
    chat: str
    depth: int
    zone: Zone
    tells_time: bool
    is_subagent: bool
    woken: int = 0

    async def run(self, call: Part, offered: list[str], now: datetime) -> str:
        """Runs a call, and returns its result. Whatever is wrong with it goes back to the model."""
        if call.name not in offered:
            return f"Error: there is no such tool. There are: {', '.join(offered)}."
        try:
            if call.name not in _TOOLS:
                import asyncio  # here, since `preview` needs only the tools' definitions

                return await asyncio.to_thread(self._recall, call, now)
            return await self._act(call, now)
        except ClawminiError as error:
            return f"Error: {error}."

    def _recall(self, call: Part, now: datetime) -> str:
        from clawmini.history import recall

        with schema.opened(self.store.path) as db:
            return recall.Recall(db, now, self.zone).run(call.name, arguments_of(call))

    async def _act(self, call: Part, now: datetime) -> str:
        tool, action = _TOOLS[call.name]
        arguments, needed = arguments_of(call), tool.parameters["required"]
        given = {name: (arguments or {}).get(name) for name in tool.parameters["properties"]}
        texts = {name: value for name, value in given.items() if isinstance(value, str) and value.strip()}
        if arguments is None or not texts.keys() >= set(needed):
            return f"Error: the arguments must be a JSON object with text for: {', '.join(given)}."
        return await action(self, now, **texts)

    async def current_time(self, now: datetime, timezone: str | None = None) -> str:
        moment = Moment.of(now, zone_for(zone_name(timezone)) if timezone else self.zone)
        return style_named("{weekday} {date} {at:%T} {zone} ({timezone})").stamp(moment)[0]

    async def remind(self, now: datetime, when: str, text: str) -> str:
        due = reminder_time(when, now, self.zone)
        reminder = await self._wake(Reminder("reminder", self.chat, iso(due), text))
        return f"Reminder {reminder.id} is set" + (
            f" for {spell_out(due, self.zone)}." if self.tells_time else "."
        )

    async def send_to_chat(self, now: datetime, chat: str, text: str) -> str:
        await self._wake(
            Reminder("chat", check_chat_name(chat), iso(now), f'From the chat "{self.chat}": {text}')
        )
        return "Sent. Its answer stays in that chat."

    async def spawn_subagent(self, now: datetime, task: str) -> str:
        if self.is_subagent:  # its own result goes up when this turn ends, and cannot wait for another's
            raise ClawminiError("a subagent cannot start another; do the task yourself")
        child = self.store.read(
            lambda db: chats.free_name(db, f"{self.chat[:70]}.subagent-{reminders.next_number(db)}")
        )
        await self._wake(Reminder("task", child, iso(now), task, reply_to=self.chat))
        return "Started. The result will come as a new message, so end this turn."

    async def _wake(self, reminder: Reminder) -> Reminder:
        if self.depth >= len(FAN_OUT) or self.woken >= FAN_OUT[self.depth]:
            raise ClawminiError("this turn has reached its limit of reminders, messages and subagents")
        self.woken += 1
        return await self.store.write(lambda db: reminders.add(db, reminder._replace(depth=self.depth + 1)))


def _tool(
    action: Callable[..., Awaitable[str]], description: str, **texts: str
) -> tuple[Tool, Callable[..., Awaitable[str]]]:
    properties = {name: {"type": "string", "description": about} for name, about in texts.items()}
    needed = [name for name, about in texts.items() if not about.startswith("Optional")]
    schema = {"type": "object", "properties": properties, "required": needed}
    return Tool(action.__name__, description, schema), action


_TOOLS = {
    tool.name: (tool, action)
    for tool, action in (
        _tool(
            Toolbox.current_time,
            "Get the time now, which can be well past that of the last message.",
            # Gemini has refused tools that take nothing.
            timezone='Optional: a zone such as "Asia/Tokyo", in place of the user\'s.',
        ),
        _tool(
            Toolbox.remind,
            "Have a reminder sent to this chat later.",
            when='A delay such as "20m", a time such as "17:30" or "tomorrow 9:00", or "YYYY-MM-DD HH:MM".',
            text="What to remind the user of.",
        ),
        _tool(Toolbox.send_to_chat, "Send a message to another chat.", chat="Its name.", text="The message."),
        _tool(
            Toolbox.spawn_subagent,
            "Have a task done in a new chat. Its result comes back as a later message.",
            task="The whole task; the subagent sees nothing else.",
        ),
    )
}


def tools_for(settings: Settings) -> list[Tool]:
    hidden = "current_time" if settings.style.name == OFF else None
    tools = [tool for tool, _ in _TOOLS.values() if settings.tools and tool.name != hidden]
    if settings.history_tool:
        from clawmini.history import recall  # only if it is on, for a quick `preview`

        tools += recall.TOOLS.values()
    return tools
