"""Takes every message for the daemon's own chats, whoever sends it.

Turns in one chat run in order, and different chats run side by side.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from weakref import WeakValueDictionary

from clawmini.chats.assembly import Setup
from clawmini.chats.screen import Tell
from clawmini.chats.tools import Toolbox
from clawmini.chats.turn import Outcome, Turn, own_draft
from clawmini.errors import ClawminiError
from clawmini.history import chats, messages, reminders
from clawmini.history.database import Connection
from clawmini.history.messages import Row
from clawmini.history.reminders import Reminder
from clawmini.names import check_chat_name, check_text
from clawmini.providers.road import Road
from clawmini.settings.keys import key_for
from clawmini.settings.live import LiveSettings
from clawmini.settings.zones import zone_for
from clawmini.stamps.moment import Moment, Zone
from clawmini.stamps.style import OFF
from clawmini.times import iso
from clawmini.wire.message import Message
from clawmini.workspace import Workspace


@dataclass(eq=False)
class Arrival:
    chat: str
    text: str
    kind: str = "message"
    model: str | None = None
    depth: int = 0
    tell: Tell = lambda kind, text: None
    claim: Callable[[Connection], bool] = lambda db: True
    """Runs in the transaction that stores the message. If it gives False, nothing happens."""
    at: datetime | None = None  # when it came, if that is not now
    stored: bool = False
    given_up: bool = False


def _park(arrival: Arrival, at: datetime, db: Connection) -> None:
    """Its row must come after the reply that is under way. Until then it waits where a kill spares it."""
    parked = reminders.add(db, Reminder("message", arrival.chat, iso(at), arrival.text))
    arrival.claim = lambda db: reminders.take(db, parked.id)


class Desk:
    def __init__(self, workspace: Workspace, settings: LiveSettings, road: Road) -> None:
        self.after_turn: Callable[[], object] = lambda: None
        self._workspace, self._settings, self._road = workspace, settings, road
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._turns: dict[Arrival, asyncio.Task[Outcome | None]] = {}
        self._toolless: set[tuple[str, str]] = set()

    async def say(self, arrival: Arrival) -> Outcome | None:
        """If the caller is cancelled, the provider call stops, but the message is still stored."""
        check_chat_name(arrival.chat)
        check_text(arrival.text)
        at, zone = arrival.at or self._road.clock(), zone_for(self._settings.current().timezone)
        turn = self._turns[arrival] = asyncio.create_task(self._take_turn(arrival, at, zone))
        turn.add_done_callback(lambda _: self._forget(arrival))
        try:
            return await asyncio.shield(turn)
        except asyncio.CancelledError:
            self._give_up(arrival)
            raise

    async def close(self) -> None:
        for arrival in list(self._turns):
            self._give_up(arrival)
        await asyncio.gather(*self._turns.values(), return_exceptions=True)

    def _give_up(self, arrival: Arrival) -> None:
        if arrival.stored and not arrival.given_up and arrival in self._turns:
            self._turns[arrival].cancel()
        arrival.given_up = True

    def _forget(self, arrival: Arrival) -> None:
        turn = self._turns.pop(arrival)
        if not turn.cancelled():
            turn.exception()  # nobody else asks for it once the caller has gone
        self.after_turn()

    async def _take_turn(self, arrival: Arrival, at: datetime, zone: Zone) -> Outcome | None:
        store, lock = self._road.store, self._locks.setdefault(arrival.chat, asyncio.Lock())
        parking = None
        if lock.locked() and arrival.kind == "message" and not arrival.at:
            # Waiting for this first would let a later message take its place in the queue.
            parking = asyncio.create_task(store.write(partial(_park, arrival, at)))
        async with lock:
            if parking:
                await parking
            stored = await store.write(lambda db: self._store(db, arrival, at, zone))
            if stored is None or arrival.given_up:
                return None
            arrival.stored = True
            try:
                return await self._answer(arrival, *stored, zone)
            except ClawminiError as failure:
                await store.write(partial(self._note_failure, arrival, *stored, failure, zone))
                await store.sync()
                raise

    async def _answer(self, arrival: Arrival, chat_id: int, opening: Row, zone: Zone) -> Outcome:
        settings = self._settings.current()
        setup = Setup.of(settings, arrival.model)
        key, model = key_for(self._workspace, setup.provider), (setup.provider.base_url, setup.model)
        setup = setup._replace(tools=()) if model in self._toolless else setup
        toolbox = Toolbox(
            arrival.chat, arrival.depth, zone, setup.style != OFF, is_subagent=arrival.kind == "task"
        )
        turn = Turn(self._road, chat_id, opening, setup, key, toolbox, arrival.tell)
        outcome = await turn.run(settings.context_tokens)
        if setup.tools and not turn.setup.tools:
            self._toolless.add(model)
        return outcome

    def _note_failure(
        self, arrival: Arrival, chat_id: int, opening: Row, failure: ClawminiError, zone: Zone, db: Connection
    ) -> None:
        last_id = messages.last_id(db, chat_id)
        if arrival.kind == "job" and last_id == opening.id:  # it comes again, and must not pile up meanwhile
            messages.mark(db, [opening.id], "unanswered")
        elif arrival.kind == "reminder" and last_id:  # the person must get it even if the model does not
            moment = Moment.of(self._road.clock(), zone)
            note = Message.saying("system", f"{arrival.text}\n(No reply: {failure})")
            messages.add(db, chat_id, own_draft(note, moment, "log", last_id), moment.at)

    def _store(self, db: Connection, arrival: Arrival, at: datetime, zone: Zone) -> tuple[int, Row] | None:
        if not arrival.claim(db):
            return None
        chat_id, now = chats.named(db, arrival.chat), iso(self._road.clock())
        moment = Moment.of(at, zone, messages.last_shown(db, chat_id))
        draft = own_draft(
            Message.saying("user", arrival.text), moment, arrival.kind, messages.last_id(db, chat_id)
        )
        chats.touch(db, chat_id, now)
        return chat_id, messages.add(db, chat_id, draft, now)
