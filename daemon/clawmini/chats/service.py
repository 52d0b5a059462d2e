"""Takes every message for the daemon's own chats, whoever sends it.

Turns in one chat run in order, and different chats run side by side.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from clawmini.chats.assembly import Draft, Setup
from clawmini.chats.quirks import Quirk
from clawmini.chats.tools import Toolbox
from clawmini.chats.turn import Backend, Outcome, Tell, Turn, add_message
from clawmini.errors import ClawminiError
from clawmini.formats.message import Message
from clawmini.history import chats, messages, reminders
from clawmini.history.database import Connection
from clawmini.history.messages import Row
from clawmini.history.reminders import Reminder
from clawmini.history.store import Store
from clawmini.names import check_chat_name, check_text
from clawmini.settings.keys import key_for
from clawmini.settings.live import LiveSettings
from clawmini.settings.values import Provider
from clawmini.settings.zones import zone_for
from clawmini.stamps.moment import Moment, Zone
from clawmini.stamps.style import OFF
from clawmini.times import iso
from clawmini.workspace import Workspace

RETRY = "retry"  # the kind of a submission that stores nothing, and takes up the chat's unfinished turn
_MOST_DRAFTS = 32
_MOST_DRAFT_BYTES = 2**23  # of the requests of all but the latest


@dataclass(eq=False)
class Submission:
    """A message for one of the daemon's own chats."""

    chat: str
    text: str
    kind: str = "message"
    model: str | None = None
    depth: int = 0
    tell: Tell = lambda kind, text: None
    claim: Callable[[Connection], bool] = lambda db: True
    """Runs in the transaction that stores the message. If it gives False, nothing happens."""
    at: datetime | None = None  # when it came, if that is not now
    retry_seconds: float = 0  # how long a passing failure is retried, beyond the usual tries
    stored: bool = False
    given_up: bool = False
    stopped: bool = False  # by the user, while its sender may still wait
    kept: asyncio.Event = field(default_factory=asyncio.Event)  # it is stored, or waits in the database
    turn: Turn | None = None
    notices: list[str] = field(default_factory=list)


class Progress(NamedTuple):
    """What is known of a chat, and is not in its rows."""

    is_busy: bool
    text: str  # of the reply that is streaming
    notices: list[str]
    failure: dict[int, str]  # why the last turn failed, by its last message


async def _park(store: Store, submission: Submission, at: datetime) -> None:
    """Keeps a message where a kill spares it, since its row must come after the reply under way."""

    def add(db: Connection) -> None:
        parked = reminders.add(db, Reminder("message", submission.chat, iso(at), submission.text))
        submission.claim = lambda db: reminders.take(db, parked.id)

    await store.write(add)
    submission.kept.set()


class ChatService:
    def __init__(self, workspace: Workspace, settings: LiveSettings, backend: Backend) -> None:
        self.after_turn: Callable[[], object] = lambda: None
        self._workspace, self._settings, self._backend = workspace, settings, backend
        self._locks: WeakValueDictionary[str | int, asyncio.Lock] = WeakValueDictionary()  # by name and id
        self._turns: dict[Submission, asyncio.Task[Outcome | None]] = {}
        self._failures: dict[str, dict[int, str]] = {}
        self._drafts: dict[int, Draft] = {}  # of the chats that were last used, the latest last
        # What errors have shown: of a provider's model, and of one chat with such a model.
        self._quirks: dict[tuple[Provider, str], frozenset[Quirk]] = {}
        self._plain: set[tuple[int, Provider, str]] = set()

    async def say(self, submission: Submission) -> Outcome | None:
        """Stores a message and gets its reply. Cancelling stops the call, but the message is kept."""
        check_chat_name(submission.chat)
        if submission.kind != RETRY:
            check_text(submission.text)
        at, zone = submission.at or self._backend.clock(), zone_for(self._settings.current().timezone)
        turn = self._turns[submission] = asyncio.create_task(self._take_turn(submission, at, zone))
        turn.add_done_callback(lambda _: self._forget(submission))
        try:
            return await asyncio.shield(turn)
        except asyncio.CancelledError:
            if turn.cancelled() and submission.stopped:
                raise ClawminiError("the reply was stopped") from None
            self._give_up(submission)
            raise

    def stop(self, chat: str) -> None:
        """Stops a chat's reply. The messages that wait for it are stored, and get none."""
        for submission in self._turns:
            if submission.chat == chat and (submission.stored or submission.kind == "message"):
                submission.stopped = True
                self._give_up(submission)

    def busy(self) -> list[str]:
        """Returns the chats that have a turn under way."""
        return list(dict.fromkeys(submission.chat for submission in self._turns))

    def progress(self, chat: str) -> Progress:
        own = [submission for submission in self._turns if submission.chat == chat]
        text = "".join(one.turn.streamed for one in own if one.turn)
        notices = [notice for one in own for notice in one.notices]
        return Progress(bool(own), text, notices, self._failures.get(chat, {}))

    async def close(self) -> None:
        for submission in list(self._turns):
            self._give_up(submission)
        await asyncio.gather(*self._turns.values(), return_exceptions=True)

    def _give_up(self, submission: Submission) -> None:
        if submission.stored and not submission.given_up and submission in self._turns:
            self._turns[submission].cancel()
        submission.given_up = True

    def _forget(self, submission: Submission) -> None:
        turn = self._turns.pop(submission)
        if not turn.cancelled():
            turn.exception()  # nobody else asks for it once the caller has gone
        self.after_turn()

    async def _take_turn(self, submission: Submission, at: datetime, zone: Zone) -> Outcome | None:
        store = self._backend.store
        chat_id = store.read(lambda db: chats.find(db, submission.chat))  # a turn outlasts a change of name
        lock = self._locks.get(chat_id or 0) or self._locks.setdefault(submission.chat, asyncio.Lock())
        parking = None
        if lock.locked() and submission.kind == "message" and not submission.at:
            # Waiting for this first would let a later message take its place in the queue.
            parking = asyncio.create_task(_park(store, submission, at))
        async with lock:
            if parking:
                await parking
            stored = await store.write(lambda db: self._store(db, submission, at, zone))
            if stored is None or submission.given_up:
                return None
            self._locks[stored[0]], submission.stored = lock, True
            submission.kept.set()
            self._failures.pop(submission.chat, None)
            try:
                return await self._answer(submission, *stored, zone)
            except ClawminiError as failure:
                await store.write(partial(self._note_failure, submission, *stored, failure, zone))
                await store.sync()
                raise

    async def _answer(self, submission: Submission, chat_id: int, opening: Row, zone: Zone) -> Outcome:
        settings = self._settings.current()
        setup = Setup.of(settings, submission.model)
        key, model = key_for(self._workspace, setup.provider), (setup.provider, setup.model)
        setup = setup.having(*self._quirks.get(model, ()))
        if (chat_id, *model) in self._plain:
            setup = setup.having(Quirk.PLAIN)
        toolbox = Toolbox(
            self._backend.store,
            submission.chat,
            submission.depth,
            zone,
            setup.style != OFF,
            is_subagent=opening.kind == "task",
        )
        keeps_trying = partial(self._keeps_trying, submission, time.monotonic() + submission.retry_seconds)

        def tell(kind: str, text: str) -> None:
            submission.notices += [text] * (kind == "notice")
            submission.tell(kind, text)

        draft = self._drafts.pop(chat_id, None)
        draft = draft if draft and draft.setup == setup else Draft(chat_id, setup)
        turn = submission.turn = Turn(self._backend, draft, opening, key, toolbox, tell, keeps_trying)
        try:
            outcome = await turn.run(settings.context_tokens)
        finally:
            self._keep(turn.draft)
        self._quirks[model] = turn.setup.quirks - {Quirk.PLAIN}
        if Quirk.PLAIN in turn.setup.quirks:
            self._plain.add((chat_id, *model))
        else:
            self._plain.discard((chat_id, *model))
        return outcome

    def _keep(self, draft: Draft) -> None:
        drafts = self._drafts
        while len(drafts) >= _MOST_DRAFTS or sum(one.size for one in drafts.values()) > _MOST_DRAFT_BYTES:
            del drafts[next(iter(drafts))]
        drafts[draft.chat_id] = draft

    def _keeps_trying(self, submission: Submission, deadline: float) -> bool:
        """Tells whether a turn may go on retrying. It gives way to a person who waits for its chat."""
        is_awaited = any(other.chat == submission.chat and other.kind == "message" for other in self._turns)
        return time.monotonic() < deadline and not is_awaited

    def _note_failure(
        self,
        submission: Submission,
        chat_id: int,
        opening: Row,
        failure: ClawminiError,
        zone: Zone,
        db: Connection,
    ) -> None:
        last_id = messages.last_id(db, chat_id)
        self._failures[submission.chat] = {last_id or 0: str(failure)}
        if (
            submission.kind == "job" and last_id == opening.id
        ):  # it comes again, and must not pile up meanwhile
            messages.mark(db, [opening.id], "unanswered")
        elif submission.kind == "reminder" and last_id:  # the person must get it even if the model does not
            moment = Moment.of(self._backend.clock(), zone)
            note = Message.saying("system", f"{submission.text}\n(No reply: {failure})")
            add_message(db, chat_id, note, "log", moment, moment.at)

    def _store(
        self, db: Connection, submission: Submission, at: datetime, zone: Zone
    ) -> tuple[int, Row] | None:
        if submission.kind == RETRY:
            chat_id = chats.require(db, submission.chat)
            opening = messages.reopen(db, chat_id)
            return (chat_id, opening) if opening else None
        if not submission.claim(db):
            return None
        chat_id, now = chats.named(db, submission.chat), iso(self._backend.clock())
        chats.touch(db, chat_id, now)
        message = Message.saying("user", submission.text)
        return chat_id, add_message(db, chat_id, message, submission.kind, Moment.of(at, zone), now)
