"""Stores what is new in a client's request, and the reply to it."""

from dataclasses import dataclass
from datetime import datetime

from clawmini.gateway.dialogue import Dialogue
from clawmini.history import calls, messages
from clawmini.history.database import Connection
from clawmini.history.messages import Draft, Row
from clawmini.stamps.moment import Moment, Zone
from clawmini.times import iso
from clawmini.wire.entry import key_of, link_of
from clawmini.wire.message import Message, Part


@dataclass
class Storer:
    db: Connection
    chat_id: int
    dialogue: Dialogue
    now: datetime
    zone: Zone

    def fill(self, found: list[Row | None], held: list[Row]) -> list[Row]:
        """A row for each message of the request, given those that were found for its dialogue.

        `held` is what the provider keeps of the conversation before it.
        """
        dialogue, stored_at = self.dialogue, iso(self.now)
        background = [self._background(index, stored_at) for index in dialogue.background]
        arrived, call_id = dialogue.first_to_arrive_now(), calls.next_id(self.db)
        said: list[Row] = []
        parent = held[-1] if held else None
        for place in [place for place, row in enumerate(found) if row is None]:
            if place > len(said):
                said += filter(None, found[len(said) : place])
                parent = said[-1]
            entry, index = dialogue.entries[place], dialogue.indexes[place]
            if dialogue.is_side or (entry.habit == "doubtful" and place < arrived):
                said.append(self._background(index, stored_at))
                continue
            moment = self._moment(entry.role, said, held) if place >= arrived else None
            chain = dialogue.next_chain(place)
            draft = Draft(
                *self._wire(index), moment, "message", parent and parent.id, call_id, entry.key, chain
            )
            # A signed reply that a crash kept from being stored was still made with its call's style.
            if entry.signed and parent and (lost := calls.answering(self.db, parent.id)):
                draft = draft._replace(style=lost["style"], undated=bool(lost["undated"]))
            parent = messages.add(self.db, self.chat_id, draft, stored_at)
            said.append(parent)
        said += filter(None, found[len(said) :])
        return dialogue.merged(said, background)

    def keep_reply(self, draft: Draft, now: str) -> Row:
        if self.dialogue.is_side:
            return messages.add(self.db, self.chat_id, draft._replace(kind="context", parent_id=None), now)
        reply, prefill = draft.message, self.dialogue.prefill
        if prefill and not reply.text.startswith(prefill):  # the client will send both back as one reply
            others = (part for part in reply.parts if part.kind != "text")
            reply = reply._replace(parts=(Part("text", prefill + reply.text), *others))
        key = key_of(reply)
        chain = self.dialogue.chain(then=link_of(reply, key))
        return messages.add(self.db, self.chat_id, draft._replace(message=reply, key=key, chain=chain), now)

    def _moment(self, role: str, said: list[Row], held: list[Row]) -> Moment:
        earlier = (row.shown for rows in (said, held) for row in reversed(rows) if row.shown)
        return Moment.of(self.now, self.zone, next(earlier, None) if role == "user" else None)

    def _background(self, index: int, now: str) -> Row:
        key = self.dialogue.request.entries[index].fingerprint
        return messages.add_once(
            self.db, self.chat_id, key, lambda: Draft(*self._wire(index), None, "context"), now
        )

    def _wire(self, index: int) -> tuple[Message, str, bytes]:
        request = self.dialogue.request
        return request.message(index), request.wire.name, request.items(index)
