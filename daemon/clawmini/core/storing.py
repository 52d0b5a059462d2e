"""Gives each message of a request its row: stores the new ones, and notes how known ones have changed."""

from itertools import chain, count

from msgspec import Struct
from msgspec.structs import replace

from clawmini.core import stamping
from clawmini.core.alignment import chain_at
from clawmini.core.backlog import reserved_rows
from clawmini.core.pairing import is_wrapped
from clawmini.core.placing import Place
from clawmini.core.request import Request
from clawmini.formats.message import Message
from clawmini.history import calls, messages
from clawmini.history.database import Connection
from clawmini.history.messages import END, NOTE, RESULT, Row, Stamp, last_said
from clawmini.stamps.moment import Moment
from clawmini.stamps.rules import tells_its_time
from clawmini.stamps.style import style_named

_MOST_AT_ONCE = 32  # unknown messages; of more, those that have no time are stored after the request has left


class Arrival(Struct):
    """When a request came, and how it is to be stamped."""

    moment: Moment
    style: str
    tool_interval: float | None = None  # seconds


class Storer(Struct):
    db: Connection
    request: Request
    arrival: Arrival
    place: Place
    call_id: int
    rows: list[Row | None] = []
    late: list[int] = []  # indexes of the messages that are left for the backlog

    def fill(self) -> list[Row]:
        """Returns a row for each entry."""
        alignment = self.place.found
        entries, unchanged = self.request.entries, alignment.unchanged
        rows = self.rows = list(alignment.rows)
        todo = [*range(unchanged.start), *range(unchanged.stop, len(entries))]
        # What a provider hands back with its summary is stored already, and holds our stamps.
        summarised = max([at for at in todo if entries[at].summarises], default=0)
        has_backlog = len([at for at in todo if not rows[at]]) > _MOST_AT_ONCE
        put_off_until = 0
        for index in todo:
            if index < put_off_until:
                continue
            entry = entries[index]
            if row := rows[index] or (entry.summarises and messages.with_key(self.db, entry.key)):
                rows[index] = row if row.digest == entry.digest else self.changed(index, row)
                continue
            is_hearsay = index < self.place.first_new and (alignment.in_doubt or entry.mark == "ambiguous")
            if entry.role == "system" or self.request.is_side or is_hearsay or index < summarised:
                row = self._add_background(index)
            else:
                row = self._add(index)
                if has_backlog:
                    put_off_until = self._put_off(index + 1, row)
            is_as_stored = not entry.date_line and row.digest == entry.digest and row.key == entry.key
            rows[index] = row if is_as_stored else self._as_sent(index, row, row.stamps, may_cut=True)
        self._stamp_last_context()
        return list(filter(None, rows))

    # Known messages

    def changed(self, index: int, row: Row) -> Row:
        """Returns a row as the client sends it now. Its stamps stay on their text, or follow the person's."""
        entry = self.request.entries[index]
        fits = {
            END: entry.role == "user" and not entry.typed,
            RESULT: bool(entry.result),
            NOTE: bool(entry.blocks),
        }
        fits |= {block: True for block, _ in entry.blocks}
        stamps = [stamp for stamp in row.stamps if fits.get(stamp.on)]
        last = row.stamps[-1] if row.stamps else None
        if last and last not in stamps and entry.typed and last.on not in (RESULT, NOTE):
            message, block = self.request.message(index), entry.typed[-1]
            words = "".join(style_named(self.arrival.style).stamp(last.moment)).strip()
            if entry.typed.count(block) <= sum(stamp.on == block for stamp in stamps):
                # It is a message that was merged into this one. If it could be either, its time is in doubt.
                stored, typed = messages.text_of(self.db, row.id), message.last_text
                if stored and typed and is_wrapped(typed.text, stored["content"]):
                    stamps = [stamp for stamp in stamps if stamp.on != block]
            elif not (tells_its_time(message.text, last.moment) or (words and words in message.text)):
                stamps.append(replace(last, on=block))
        return self._as_sent(index, row, tuple(stamps), may_cut=bool(row.date_line))

    def _as_sent(self, index: int, row: Row, stamps: tuple[Stamp, ...], *, may_cut: bool) -> Row:
        entry = self.request.entries[index]
        date_line = entry.date_line if may_cut and index <= self.request.prompt_length else None
        if (row.digest, row.stamps, row.date_line) == (entry.digest, stamps, date_line) and (
            row.key == entry.key or not self.request.client
        ):
            return row
        return replace(
            row, revised=True, key=entry.key, digest=entry.digest, stamps=stamps, date_line=date_line
        )

    # New messages

    def _add_background(self, index: int) -> Row:
        """Returns the row of a system prompt, tools or context, which is stored once for all chats."""
        request, entry = self.request, self.request.entries[index]
        key = entry.key if entry.role == "system" else entry.fingerprint
        if row := messages.with_key(self.db, key):
            return row
        kind = "tools" if entry.mark == "tools" else "context" if request.client else "prompt"
        message, now = request.message(index), self.arrival.moment.at
        wire = request.json(index)
        return messages.add(
            self.db, self.place.chat_id, message, now, api=request.wire.name, wire=wire, kind=kind, key=key
        )

    def _add(self, index: int) -> Row:
        request, entry, now = self.request, self.request.entries[index], self.arrival.moment.at
        message, parent = request.message(index), self._row_before(index)
        moment, stamp_on, found_by = None, None, None
        earlier: tuple[Stamp, ...] = ()
        if index >= self.place.first_new:
            if entry.role == "user":
                message, parent, earlier = self._add_leading(index, message, parent)
            moment, stamp_on = self._decide(index, message, earlier)
            found_by = chain_at(request, index)
        elif entry.role == "user" and message.results:  # a row of their own makes them searchable
            results, parent_id = Message("tool", list(message.results)), parent.id if parent else None
            parent = messages.add(
                self.db, self.place.chat_id, results, now, parent_id=parent_id, call_id=self.call_id
            )
        # A signed reply that a crash kept from being stored was still made with its call's style.
        lost = calls.answering(self.db, parent.id) if entry.signed and parent else None
        row = messages.add(
            self.db, self.place.chat_id, message, now,
            api=request.wire.name, wire=request.json(index), kind=request.kind_of(message.role),
            parent_id=parent.id if parent else None, call_id=self.call_id, moment=moment, stamp_on=stamp_on,
            key=entry.key, chain=found_by, style=lost["style"] if lost else None,
            undated=bool(lost and lost["undated"]),
        )  # fmt: skip
        if not row.stamps and not earlier:
            return row
        stamps = self._with_weekday(index, (*earlier, *row.stamps))
        return row if stamps == row.stamps else replace(row, revised=True, stamps=stamps)

    def _put_off(self, start: int, parent: Row) -> int:
        """Gives the plain history from `start` the ids after that of its parent. Returns where it ends."""
        request, rows, entries = self.request, self.rows, self.request.entries
        history = range(start, max(start, self.place.first_new))
        end = next((at for at in history if rows[at] or not entries[at].is_plain), history.stop)
        rows[start:end] = reserved_rows(request, entries[start:end], count(parent.id + 1))
        self.late += range(start, end)
        messages.reserve_ids(self.db, end - start)
        return end

    def _add_leading(
        self, index: int, message: Message, parent: Row | None
    ) -> tuple[Message, Row | None, tuple[Stamp, ...]]:
        """Splits off what a new message holds before its own text: tool results, and earlier messages.

        Returns the rest of the message, the row before that, and the stamps of what was split off.
        """
        typed, stamps = (
            self.request.entries[index].typed,
            self.place.merged.stamps if self.place.merged else (),
        )
        if len(typed) < 2 and not message.results:
            return message, parent, ()
        texts, done = [part for part in message.texts if part.text.strip()], 0
        for stamp in stamps:
            done = typed.index(stamp.on, done) + 1 if stamp.on in typed[done:] else done
        parent, now = self.place.merged or parent, self.arrival.moment
        pieces = (
            [(Message("tool", list(message.results)), "")]
            if message.results and not self.place.merged
            else []
        )
        if self.request.profile.queues:
            pieces += [
                (Message("user", [text]), on)
                for text, on in zip(texts[done:-1], typed[done:-1], strict=False)
            ]
            done = len(texts) - 1
        for piece, block in pieces:
            moment, stamp_on = stamping.decide(piece, now, self._last_stamp(index, stamps), None)
            parent = messages.add(
                self.db, self.place.chat_id, piece, now.at, kind=self.request.kind_of(piece.role),
                call_id=self.call_id, parent_id=parent.id if parent else None, moment=moment,
                stamp_on=stamp_on and block,
            )  # fmt: skip
            stamps += parent.stamps
        gone = set(map(id, texts[:done]))
        return message.with_parts([part for part in message.parts if id(part) not in gone]), parent, stamps

    def _decide(self, index: int, message: Message, earlier: tuple[Stamp, ...]) -> tuple[Moment, str | None]:
        entries, arrival = self.request.entries, self.arrival
        is_last = not any(entry.role != "system" for entry in entries[index + 1 : index + 2])
        interval = arrival.tool_interval if is_last and not self.request.options.results_are_data else None
        previous = self._last_stamp(index, earlier) if is_last or message.role == "user" else None
        moment, stamp_on = stamping.decide(message, arrival.moment, previous, interval)
        # The block can hold more than the person typed.
        return moment, entries[index].typed[-1] if stamp_on and entries[index].typed else stamp_on

    def _stamp_last_context(self) -> None:
        """Tells the time to an agent that goes on from its client's text alone, as after a compaction."""
        entries, arrival = self.request.entries, self.arrival
        if self.place.first_new < len(entries) or self.request.is_side:
            return
        for index in reversed(range(len(entries))):
            if entries[index].role != "system" or self.place.found.rows[index]:
                return
            if entries[index].blocks and (row := self.rows[index]):
                previous = self._last_stamp(index, ())
                if stamping.is_due(arrival.moment, previous, arrival.tool_interval):
                    stamps = self._with_weekday(index, (Stamp(NOTE, arrival.moment.after(previous)),))
                    self.rows[index] = replace(row, revised=True, stamps=stamps)
                return

    def _with_weekday(self, index: int, stamps: tuple[Stamp, ...]) -> tuple[Stamp, ...]:
        """Has the day's first stamp tell the weekday, if a date line that may be left out names it."""
        if not any(entry.names_weekday for entry in self.request.entries[: self.request.prompt_length + 1]):
            return stamps
        today = stamps[-1].moment.local.date()
        earlier = (stamp for at in reversed(range(index)) if (row := self.rows[at]) for stamp in row.stamps)
        told = next((stamp for stamp in chain(reversed(stamps), earlier) if stamp.tells_weekday), None)
        if told and told.moment.local.date() == today:
            return stamps
        return (*stamps[:-1], replace(stamps[-1], tells_weekday=True))

    def _row_before(self, index: int) -> Row | None:
        return last_said(self.rows, index) or self.place.parent

    def _last_stamp(self, index: int, own: tuple[Stamp, ...]) -> Moment | None:
        if own:
            return own[-1].moment
        for at in reversed(range(index)):
            if (row := self.rows[at]) and row.stamps:
                return row.stamps[-1].moment
        return messages.last_stamp_before(self.db, self.place.parent.id) if self.place.parent else None
