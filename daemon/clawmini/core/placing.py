"""Decides where a request belongs: in which chat, after which message, and which of its messages are new."""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from clawmini.core import linking
from clawmini.core.alignment import ABANDONED, NO_STOCK_PHRASE, RECENT, Aligner, Alignment, chain_at
from clawmini.core.pairing import is_wrapped
from clawmini.core.request import Request
from clawmini.history import calls, chats, messages
from clawmini.history.database import Connection, Record, storable
from clawmini.history.layouts import shared_start
from clawmini.history.messages import RESULT, Row, last_said
from clawmini.history.threads import Threads
from clawmini.stamps.moment import Moment
from clawmini.times import iso

RETRY_WINDOW = timedelta(minutes=10)
_MOST_MERGED = 32


class Place(Struct):
    chat_id: int
    found: Alignment
    first_new: int  # the index from which messages arrive now; unknown ones before it have no time
    held: Record | None = (
        None  # the call that it goes on from, if the provider holds the messages up to there
    )
    parent: Row | None = None  # that call's last message
    merged: Row | None = None  # an earlier message that the client has made part of the new one


def place(
    db: Connection, threads: Threads, request: Request, moment: Moment, identity: bytes, links: bytes
) -> Place:
    """Places a request. `identity` tells a retry from a new request, and `links` are those of its entries."""
    if request.chat_id:
        return place_own(db, threads, request, request.chat_id)
    count, session, now = len(request.entries), request.session, moment.instant
    recently = iso(now - RETRY_WINDOW)
    session_chat = chats.with_session(db, session) if session else None
    held = _held_by_provider(db, request, session_chat)
    parent = messages.rows(db, [held["reply_id"] or held["last_id"]])[0] if held else None
    retried = calls.retried(db, identity, recently, moment.at)
    rows = threads.of(retried["id"]).rows if retried else []
    if retried and len(rows) == count:
        return Place(
            retried["chat_id"], Alignment(list(rows), retried["chat_id"], retried["id"]), count, held, parent
        )

    first_new, found = _first_new(db, request), Alignment([None] * count)
    if request.options.compacts:  # its last message may have been sent before
        found = Aligner(db, threads, request, count, links, session_chat, now).align()
    if not (found.is_complete or request.options.is_held_by_provider):
        history = links[: len(links) - sum(len(entry.link) for entry in request.entries[first_new:])]
        found = Aligner(db, threads, request, first_new, history, session_chat, now).align()

    chat_id = held["chat_id"] if held else session_chat
    # Sharing only untimed messages, such as a prompt's examples, does not make two conversations one.
    is_found = found.in_doubt or any(row and row.timed for row in reversed(found.rows))
    if not chat_id and found.chat_id and is_found:
        # Under another session it is a fork. A chat that has none was begun before its client was known.
        takes_it = session and not request.parent_session and chats.claim(db, found.chat_id, session)
        chat_id = found.chat_id if takes_it or not session else None
    merged = None
    home = chat_id or (found.chat_id if is_found else None)
    if first_new < count and (home or (not session and first_new == request.prompt_length)):
        merged_in, merged = _merged(db, threads, request, first_new, found, home, now)
        chat_id = chat_id if home else merged_in
    if request.profile.name and not session and not request.is_side:
        chat_id = linking.link(db, request, chat_id, recently)
    return Place(chat_id or _new_chat(db, request), found, first_new, held, parent, merged)


def take_prefill(db: Connection, request: Request, links: bytes) -> str:
    """Makes background of a last reply that the client wrote itself, and returns its text."""
    last = request.entries[-1] if request.entries else None
    if not last or last.role != "assistant" or last.calls_tools or last.evidence or request.chat_id:
        return ""
    if request.options.compacts or calls.bringing(db, "chain", xxh3_64_digest(links)):
        return ""
    text = request.message(len(request.entries) - 1).text
    if _continues_a_reply(db, request, text):
        return ""
    request.entries[-1] = last.as_background()
    return text or " "


def _continues_a_reply(db: Connection, request: Request, text: str) -> bool:
    """Tells whether a last reply opens with one that its question got, so that the model wrote it."""
    asked = len(request.entries) - 2
    if asked < 0 or len(text) < NO_STOCK_PHRASE:
        return False
    found, chain = calls.bringing(db, "key", request.entries[asked].key), chain_at(request, asked)
    replies = (messages.text_of(db, one.reply_id) for one in found if one.reply_id and one.chain == chain)
    return any(
        len(one["content"]) >= NO_STOCK_PHRASE and text.startswith(one["content"]) for one in replies if one
    )


def place_own(db: Connection, threads: Threads, request: Request, chat_id: int) -> Place:
    """Places a request of our own. Its rows are known, and keep the versions that the last call held."""
    previous, start = calls.last_in(db, chat_id), request.prompt_length
    rows: list[Row | None] = [None] * start
    sent = {row_id: row for row_id, (row, _) in request.versions.items()}
    if previous is None:
        rows += [sent.get(row.id, row) for row in request.rows]
        return Place(chat_id, Alignment(rows, chat_id), len(rows))
    thread = threads.of(previous["id"])
    head = len(thread.rows) - previous["length"]
    same = min(
        shared_start([row.id for row in request.rows], thread.ids[head:]),
        shared_start(request.columns.digests[start - len(request.wrappers) :], thread.digests[head:]),
    )
    sent = {row.id: row for row in thread.rows[head + same :]} | sent
    rows += thread.rows[head : head + same]
    rows += [sent.get(row.id, row) for row in request.rows[same:]]
    return Place(chat_id, Alignment(rows, chat_id, previous["id"], range(start, start + same)), len(rows))


def _held_by_provider(db: Connection, request: Request, session_chat: int | None) -> Record | None:
    if request.options.previous_response:
        return calls.with_response(db, request.options.previous_response)
    return calls.last_answered(db, session_chat) if session_chat and request.options.conversation else None


def _first_new(db: Connection, request: Request) -> int:
    """Returns the index of the person's last message, or else of the tool results at the end."""
    first = len(request.entries)
    for index in reversed(range(first)):
        entry = request.entries[index]
        if entry.role == "user" and first == len(request.entries):
            return first if entry.identified and messages.with_key(db, entry.key) else index
        if entry.role == "tool":
            first = index
        elif entry.role != "system":
            break
    return first


def _merged(
    db: Connection,
    threads: Threads,
    request: Request,
    index: int,
    found: Alignment,
    chat_id: int | None,
    now: datetime,
) -> tuple[int | None, Row | None]:
    """Finds an earlier message that the new one at `index` opens with, and its chat."""
    entry = request.entries[index]
    if entry.role != "user" or not (len(entry.typed) > 1 or entry.result):
        return None, None
    before = last_said(found.rows, index)
    latest = calls.latest(db, chat_id, RECENT) if chat_id else calls.latest_of_each_chat(db, RECENT)
    since = "" if chat_id else iso(now - ABANDONED)
    candidates = [call for call in latest if call.outcome != "ok" and call.started_at > since]
    if before:  # which vouches for it, even if it is old or had a reply that the client does not hold
        candidates += calls.bringing(db, "chain", chain_at(request, index))
    elif chat_id and request.profile.queues:  # or the first block would be stored as typed just now
        candidates = latest
    openings = []
    for call in candidates:
        if before and call.found_id and before.id not in messages.line_of(db, call.found_id, _MOST_MERGED):
            continue  # spares reading another conversation's thread
        said = [row for row in reversed(threads.of(call.call_id).rows[-8:]) if not row.is_background]
        is_in_its_place = said and [row.id for row in said[1:2]] == ([before.id] if before else [])
        if is_in_its_place and (row := _as_opening(db, request, index, said[0], exact=call.outcome == "ok")):
            openings.append((call.chat_id, row))
    return max(openings, key=lambda one: (len(one[1].stamps), one[1].id), default=(None, None))


def _as_opening(db: Connection, request: Request, index: int, row: Row, *, exact: bool) -> Row | None:
    """Returns a row with its stamps, as far as the first blocks of a new message hold what they are on."""
    entry, message = request.entries[index], request.message(index)
    stored = (messages.text_of(db, row.id) or {"content": ""})["content"]
    if row.role == "tool":
        is_same = not exact or stored == storable(message.with_role("tool").text)
        return row if entry.result and is_same else None
    earlier, at, kept = entry.typed[:-1], 0, 0
    for stamp in row.stamps:
        if stamp.on in earlier[at:]:
            at = earlier.index(stamp.on, at) + 1
        elif stamp.on != RESULT or not entry.result or RESULT in entry.typed:
            break
        kept += 1
    if not (dropped := len(row.stamps) - kept):
        return row if kept else None
    texts = [part.text for part in message.texts if part.text.strip()]
    if dropped == 1 and earlier[at:] and not exact and is_wrapped(texts[at - len(entry.typed)], stored):
        return replace(row, stamps=(*row.stamps[:-1], replace(row.stamps[-1], on=earlier[at])))
    return replace(messages.ancestors(db, row.id, dropped + 1)[0], stamps=row.stamps[:kept]) if kept else None


def _new_chat(db: Connection, request: Request) -> int:
    """Makes a chat, named after the client and the first words of the last question."""
    entries, client = request.entries, request.client
    if request.is_side:
        return chats.named(db, f"{client}/{chats.SIDE_REQUESTS}", client)
    questions = (at for at in reversed(range(len(entries))) if entries[at].role == "user")
    asked = next((request.message(at).text for at in questions), "")
    project = next((storable(entry.project) for entry in entries if entry.project), None)
    session, parent = request.session or None, request.parent_session or None
    return chats.create(db, chats.name_from(str(client), asked), client, session, project, parent)
