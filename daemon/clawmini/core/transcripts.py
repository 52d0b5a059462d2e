"""Turns another tool's transcripts into the rows that the gateway would have stored, with their true times.

Each reply gets a call whose layout is the conversation up to there. That call carries the model and the
usage, and is what the aligner finds when the client resumes the conversation.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from clawmini import clients, limits
from clawmini.clients.profile import ClientProfile
from clawmini.core.entry import key_and_link, own_part
from clawmini.formats import FORMATS
from clawmini.formats.message import Message
from clawmini.formats.reply import Usage
from clawmini.formats.spans import dumps
from clawmini.history import chats, importing, layouts, messages
from clawmini.history.database import COMPACTED, Connection, storable
from clawmini.history.importers.records import Chat, Said, Transcript
from clawmini.history.transfer.appending import (
    BATCH_BYTES,
    BATCH_ROWS,
    NewCall,
    NewChat,
    NewMessage,
    Writer,
)
from clawmini.history.transfer.files import LIVE_SECONDS
from clawmini.history.transfer.known import Known, Stored
from clawmini.stamps.moment import Moment, Zone
from clawmini.stamps.style import OFF
from clawmini.times import iso

_PROFILES = {profile.name: profile for profile in clients.PROFILES}
_WEB_APP = ClientProfile("", tags=(), context=())  # it never comes through the gateway, so needs no keys
_TITLE_WORDS = 10
_OTHER_MODEL = "the model changed"
_SHORTEST_RANDOM_ID = 16
_PIECE_BYTES = 2 * BATCH_BYTES // BATCH_ROWS  # what one counts for besides its text, as it can make two rows


class _Node(Struct, gc=False):
    """A stored message, with what its descendants need of it."""

    id: int
    parent: "_Node | None"
    at: str | None  # its time, or else the last known one before it
    stamp: Moment | None  # the last one up to here
    unasked: NewMessage | None = None  # its new row, until a call holds it
    call: tuple[NewChat, int, int] | None = None  # of a reply: its call's chat, id and length


class _Piece(Struct, gc=False):
    said: Said
    message: Message
    row: NewMessage  # with all that does not depend on other messages, so that it can be made ahead


class TranscriptImport:
    """Imports the transcripts of one file. If the file `is_live`, what is unfinished is left for later.

    What a chat held when it was deleted is left out, unless the import `restores` it.
    """

    def __init__(
        self,
        db: Connection,
        writer: Writer,
        zone: Zone,
        now: datetime,
        *,
        is_live: bool,
        restores: bool = False,
    ) -> None:
        self.added = self.known = self.deleted = 0
        self._restores, self._recent = restores, now.timestamp() - LIVE_SECONDS
        self.is_whole = True
        self._db, self._zone, self._now, self._is_live = db, zone, iso(now), is_live
        self._writer = writer
        self._sessions: dict[str, NewChat] = {}

    def run(self, transcripts: Iterable[Transcript], version: bytes | None = None) -> None:
        with self._writer.file():
            for transcript in transcripts:
                self._import(transcript)
            self._writer.end_file(version if self.is_whole else None)

    def _import(self, transcript: Transcript) -> None:
        self._known, self._chats = Known(self._db), dict[Chat, NewChat]()
        self._nodes: dict[str | None, _Node | None] = {}
        self._unanswered: dict[Chat, _Piece] = {}
        self._deleted_at: dict[Chat, str | None] = {}
        self._models: dict[Chat, str] = {}
        self._breaks: dict[Chat, str] = {}  # why the next call does not extend the one before
        for batch in self._batches(transcript):
            self._look_for_copies(batch)
            if not self._known.is_empty:
                self._writer.renew_ids()
            for piece in batch:
                self._store(piece)
            self._writer.flush_if_full()
        self._finish()

    def _batches(self, transcript: Transcript) -> Iterator[list[_Piece]]:
        """Yields lists that end with a reply where they can, since a reply tells where a copy is from."""
        batch, size = [], 0
        for said in transcript:
            if said.is_unfinished and self._may_go_on(said):
                self.is_whole = False
                continue
            for piece in _pieces(said, self._zone):
                batch.append(piece)
                size += len(piece.row.wire or piece.row.content) + _PIECE_BYTES
            if size >= BATCH_BYTES and (batch[-1].message.role == "assistant" or size >= 2 * BATCH_BYTES):
                yield batch
                batch, size = [], 0
        # What has no reply yet may be on its way to the gateway, which would store it too.
        while batch and self._may_go_on(batch[-1].said) and _awaits_reply(batch[-1]):
            self.is_whole = False
            batch.pop()
        yield batch

    def _may_go_on(self, said: Said) -> bool:
        """A file that was only just copied looks live, so the message must be recent too."""
        return self._is_live and (not said.at or said.at.timestamp() > self._recent)

    def _look_for_copies(self, batch: list[_Piece]) -> None:
        for chat in dict.fromkeys([piece.said.chat for piece in batch]):
            if chat not in self._chats:
                self._open(chat)
        replies = [one for one in batch if one.row.key and one.message.role == "assistant"]
        evidence = [one.row.evidence for one in replies if one.row.evidence]
        ids = [one.said.response_id for one in replies if len(one.said.response_id) >= _SHORTEST_RANDOM_ID]
        if replies:
            self._writer.wait_for(evidence + ids)
            self._known.load_related(evidence, ids)

    def _open(self, chat: Chat) -> None:
        session = storable(chat.session)
        self._writer.wait_for([session, storable(chat.forked_from)] if chat.forked_from else [session])
        if session in self._sessions:  # the file has it twice
            self._writer.flush()
        else:
            project, parent = storable(chat.project) or None, storable(chat.parent_session or "") or None
            found = chats.with_session(self._db, session)
            self._sessions[session] = NewChat(chat.client, session, project, parent, found)
        stored = self._chats[chat] = self._sessions[session]
        stored.name = stored.name or chats.name_from(chat.client, "")
        self._deleted_at[chat] = None if self._restores else importing.deleted_at(self._db, session)
        self._known.load(stored.id)
        if chat.forked_from:
            self._known.load(chats.with_session(self._db, storable(chat.forked_from)))
            numbers = reversed(range(chat.forked_at)[-limits.MESSAGES :])
            for row in self._known.leading_to(_uid(chat.client, chat.forked_from, str(n)) for n in numbers):
                self._nodes[None] = _node_of(row, self._nodes.get(None))

    def _store(self, piece: _Piece) -> None:
        said, role, chat = piece.said, piece.message.role, self._chats[piece.said.chat]
        parent = self._nodes.get(said.id if piece.row.uid.endswith("+") else said.parent)
        self._nodes[said.id] = parent  # what is left out passes its parent on
        if (deleted_at := self._deleted_at[said.chat]) and (not said.at or iso(said.at) <= deleted_at):
            self.deleted += role != "system" and not said.is_side and not said.is_copy
            return
        if said.is_side:
            if said.usage and not said.is_copy and not self._known.claim_side_call(said.usage):
                self._add_call(piece, parent, None)
            self._breaks[said.chat] = COMPACTED
            return
        if role == "system":
            return
        at = None if said.is_copy else said.at
        self._unanswered.pop(said.chat, None)
        if role == "assistant":
            if self._models.setdefault(said.chat, said.model) != said.model and said.usage:
                self._breaks.setdefault(said.chat, _OTHER_MODEL)
            self._models[said.chat] = said.model
        is_own = bool(said.chat.forked_from) and not said.is_copy
        parent_id = parent.id if parent else None
        if row := self._known.claim(piece.row.uid, piece.message, at, chat.id, parent_id, is_own=is_own):
            self.known += 1
            node = _node_of(row, parent)
            if said.usage and row.chat_id == chat.id and not self._known.has_call(row):
                self._add_call(piece, parent, node)  # the gateway saw this reply only as history
        elif said.is_copy:
            return
        else:
            self.added += 1
            node = self._add_message(piece, parent)
            if role == "assistant" and (said.model or said.usage or said.chat.client in _PROFILES):
                self._add_call(piece, parent, node)
            elif said.chat.client in _PROFILES:
                self._unanswered[said.chat] = piece
        self._nodes[said.id] = node
        if role == "assistant":
            self._breaks.pop(said.chat, None)

    def _add_message(self, piece: _Piece, parent: _Node | None) -> _Node:
        row, chat, started = piece.row, self._chats[piece.said.chat], piece.said.chat.started
        row.parent_id, at, stamp = (parent.id, parent.at, parent.stamp) if parent else (None, None, None)
        if piece.message.role == "user" and chat.name.endswith("/untitled"):
            chat.name = chats.name_from(chat.client, piece.message.text)
        if row.moment and row.stamp_on:
            row.moment = stamp = row.moment.after(stamp)
        at = row.moment.at if row.moment else at or (iso(started) if started else None)
        row.stored_at = self._now if row.moment else at or self._now  # or it would be listed as today's
        self._writer.add_message(chat, row)
        return _Node(row.id, parent, at, stamp, row)

    def _add_call(self, piece: _Piece, last: _Node | None, reply: _Node | None) -> None:
        """Adds the call that answered `last`. It is based on the nearest earlier one of its chat."""
        said, chat = piece.said, self._chats[piece.said.chat]
        new: list[_Node] = []
        node, base_id, inherited = None if said.is_side else last, None, 0
        while node and len(new) < limits.MESSAGES // 2:
            new.append(node)
            if node.call and node.call[0] is chat:
                if node.call[2] + len(new) < limits.MESSAGES:
                    _, base_id, inherited = node.call
                break
            node = node.parent
        layout = f"@0+{inherited} " * bool(inherited) + layouts.encode([one.id for one in reversed(new)], [])
        at = (last and last.at) or (said.at and iso(said.at)) or chat.active_at or self._now
        call = NewCall(
            uid=piece.row.uid,
            provider=storable(said.chat.provider),
            model=storable(said.model or self._models.get(said.chat, "")),
            api=said.chat.api,
            side=said.is_side,
            started_at=iso(said.at) if said.is_side and said.at else at,
            outcome="ok" if reply or said.is_side else "interrupted",
            cache_break=self._breaks.get(said.chat) if reply else None,
            response_id=storable(said.response_id) or None,
            last_id=last.id if last else None,
            reply_id=reply.id if reply else None,
            base_id=base_id,
            layout=layout,
            length=inherited + len(new),
            usage=said.usage or Usage(),
        )
        self._writer.add_call(chat, call)
        for node in (*new, reply):
            if node and node.unasked:
                node.unasked.call_id, node.unasked = call.id, None
        if reply:
            reply.call = chat, call.id, call.length

    def _finish(self) -> None:
        for piece in self._unanswered.values():  # or the gateway would not find what follows the last reply
            self._add_call(piece, self._nodes[piece.said.id], None)
        for chat, stored in self._chats.items():
            if (name := chats.name_from(chat.client, chat.title, _TITLE_WORDS)) != f"{chat.client}/untitled":
                stored.name = name


def _uid(client: str, session: str, message_id: str) -> str:
    return xxh3_128_hexdigest(ascii((client, session, message_id)).encode())[:24]


def _node_of(row: Stored, parent: _Node | None) -> _Node:
    return _Node(row.id, parent, iso(row.at), row.stamp or (parent.stamp if parent else None))


def _awaits_reply(piece: _Piece) -> bool:
    return piece.message.role in ("user", "tool") and piece.said.chat.client in _PROFILES


def _pieces(said: Said, zone: Zone) -> list[_Piece]:
    """Reads a message as the gateway does, which stores tool results apart from what was typed with them."""
    chat, moment = said.chat, Moment.of(said.at, zone) if said.at else None
    uid = _uid(chat.client, chat.session, said.id)
    if (text := said.only_text) and text == storable(text):
        whole, wire = Message.saying(said.items[0]["role"], text), None
    else:
        whole, wire = FORMATS[chat.api].read(said.items), dumps(said.items)
    own = own_part(whole, _PROFILES.get(chat.client, _WEB_APP))
    if own.role != "user":
        return [_piece(said, uid, own, wire, moment)]
    typed = own.last_text
    block = None
    if typed and (own is not whole or own.results):
        block = next((part.digest for part in whole.texts if part.path == typed.path), None)
    if own.results:
        return [
            _piece(said, uid, Message("tool", list(own.results)), wire, moment),
            _piece(said, f"{uid}+", own, None, moment, block or messages.RESULT),
        ]
    return [
        _piece(said, uid, own if typed or own.attachments else own.with_role("system"), wire, moment, block)
    ]


def _piece(
    said: Said,
    uid: str,
    message: Message,
    wire: bytes | None,
    moment: Moment | None,
    block: str | None = None,
) -> _Piece:
    """`block` is the digest of the block that holds what was typed, if that may have held more."""
    stamp_on = messages.stamp_place(message, moment) if moment and message.role == "user" else None
    is_task = message.role == "user" and said.chat.parent_session is not None
    key = key_and_link(message)[0] if said.chat.client in _PROFILES else None
    row = NewMessage(
        uid=uid,
        kind="task" if is_task else "message",
        role="system" if is_task else message.role,
        display_role="user" if is_task else None,
        stamp_on=stamp_on and (block or stamp_on),
        style=OFF if message.role == "assistant" else None,
        key=key,
        evidence=message.evidence if key else None,
        attachments=len(message.attachments),
        api=said.chat.api if wire else None,
        tool_calls=messages.tool_calls_of(message),
        content=storable(message.text),
        wire=wire,
        moment=moment,
    )
    return _Piece(said, message, row)
