"""Takes every message for the daemon's own chats, whoever sends it.

Turns in one chat run in order, and different chats run side by side.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakValueDictionary

from clawmini.chats.assembly import Setup
from clawmini.chats.tools import Toolbox
from clawmini.chats.turn import Outcome, Tell, Turn, own_draft
from clawmini.errors import ClawminiError
from clawmini.history import chats, messages
from clawmini.history.database import Connection
from clawmini.history.messages import Row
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
    stored: bool = False
    given_up: bool = False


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
        zone = zone_for(self._settings.current().timezone)
        turn = self._turns[arrival] = asyncio.create_task(self._take_turn(arrival, self._road.clock(), zone))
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
        store = self._road.store
        async with self._locks.setdefault(arrival.chat, asyncio.Lock()):
            stored = await store.write(lambda db: self._store(db, arrival, at, zone))
            if stored is None or arrival.given_up:
                return None
            arrival.stored = True
            settings = self._settings.current()
            try:
                setup = Setup.of(settings, arrival.model)
                key = key_for(self._workspace, setup.provider)
            except ClawminiError:
                await store.sync()
                raise
            model = (setup.provider.base_url, setup.model)
            setup = setup._replace(tools=()) if model in self._toolless else setup
            toolbox = Toolbox(arrival.chat, arrival.depth, zone, tells_time=setup.style != OFF)
            turn = Turn(self._road, *stored, setup, key, toolbox, arrival.tell)
            outcome = await turn.run(settings.context_tokens)
            if setup.tools and not turn.setup.tools:
                self._toolless.add(model)
            return outcome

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
