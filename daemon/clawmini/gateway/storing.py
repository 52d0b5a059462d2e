"""Stores what is new in a client's request, and the reply to it."""

from itertools import chain, compress, count
from operator import not_

from msgspec import Struct

from clawmini.gateway.dialogue import Dialogue
from clawmini.history import calls, messages
from clawmini.history.database import Connection
from clawmini.history.messages import Draft, Row
from clawmini.stamps.moment import Moment
from clawmini.wire.entry import key_of, link_of
from clawmini.wire.message import Part


class Storer(Struct):
    db: Connection
    chat_id: int
    call_id: int
    dialogue: Dialogue
    arrival: Moment

    def fill(self, found: list[Row | None], held: list[Row]) -> list[Row]:
        """A row for each message of the request, given those that were found for its dialogue.

        `held` is what the provider keeps of the conversation before it.
        """
        dialogue = self.dialogue
        background = list(map(self._background, dialogue.background))
        arrived = dialogue.first_to_arrive_now()
        said: list[Row] = []
        parent = held[-1] if held else None
        for place in compress(count(), map(not_, found)):
            if place > len(said):
                said += filter(None, found[len(said) : place])
                parent = said[-1]
            entry, index = dialogue.entries[place], dialogue.index(place)
            if dialogue.is_side or (entry.habit == "doubtful" and place < arrived):
                said.append(self._background(index))
                continue
            draft = self._draft(index, "message")
            draft.parent_id, draft.call_id = parent.id if parent else None, self.call_id
            draft.key, draft.chain = dialogue.keys[place], dialogue.next_chain(place)
            if place >= arrived:
                draft.moment = self.arrival.after(_last_shown(said, held) if entry.role == "user" else None)
            # A signed reply that a crash kept from being stored was still made with its call's style.
            if entry.signed and parent and (lost := calls.answering(self.db, parent.id)):
                draft.style, draft.undated = lost["style"], bool(lost["undated"])
            parent = messages.add(self.db, self.chat_id, draft, self.arrival.at)
            said.append(parent)
        said += filter(None, found[len(said) :])
        return dialogue.merged(said, background)

    def keep_reply(self, draft: Draft, now: str) -> Row:
        if self.dialogue.is_side:
            draft.kind, draft.parent_id = "context", None
            return messages.add(self.db, self.chat_id, draft, now)
        reply, prefill = draft.message, self.dialogue.prefill
        if prefill and not reply.text.startswith(prefill):  # the client will send both back as one reply
            others = (part for part in reply.parts if part.kind != "text")
            reply = draft.message = reply.with_parts([Part("text", prefill + reply.text), *others])
        draft.key = key_of(reply)
        draft.chain = self.dialogue.chain(then=link_of(reply, draft.key))
        return messages.add(self.db, self.chat_id, draft, now)

    def _background(self, index: int) -> Row:
        key, now = self.dialogue.request.entries[index].fingerprint, self.arrival.at
        return messages.add_once(self.db, self.chat_id, key, lambda: self._draft(index, "context"), now)

    def _draft(self, index: int, kind: str) -> Draft:
        request = self.dialogue.request
        return Draft(request.message(index), request.wire.name, request.items(index), None, kind)


def _last_shown(said: list[Row], held: list[Row]) -> Moment | None:
    for row in chain(reversed(said), reversed(held)):
        if row.shown:
            return row.shown
    return None
