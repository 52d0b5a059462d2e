"""Records what each request held, exactly, and reads it back. A call's messages are its *thread*.

A message is stored once, but a client can send it again with other bytes: written anew, with a cache
marker, or without its image. The call that first sends such a *version* keeps it as a patch of the stored
message, and the calls that are based on that one take it over with their layout.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from clawmini.formats.spans import Span, dumps, loads
from clawmini.history import layouts, messages
from clawmini.history.database import Connection
from clawmini.history.messages import Row, Stamp

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SHORTEST_CHAIN = 64
_CACHED_ROWS = 100_000
_OVERHEAD_ROWS = 100  # what a thread counts for besides its own
_STEP = 200  # rows, which take a millisecond to read
_SPACED = b" "  # the patch that stands for `_spaced`
_MOST_SPACES = 16


class Version(Struct, frozen=True, array_like=True):
    position: int  # in the request that first held it
    revised: bool  # false if this undoes the version of a base call
    key: bytes | None
    digest: int
    stamps: tuple[Stamp, ...]
    date_line: Span | None
    patch: bytes  # empty if the bytes are the stored ones

    @classmethod
    def of(cls, position: int, row: Row, patch: bytes) -> "Version":
        return cls(position, row.revised, row.key, row.digest, row.stamps, row.date_line, patch)


read_versions = msgspec.msgpack.Decoder(list[Version]).decode


class Thread(Struct):
    call_id: int | None
    rows: list[Row]  # of the request, without the reply
    depth: int  # how many base calls must be read to get it
    ids: list[int]  # of the rows, as is the next
    digests: list[int]
    replies: dict[int, Row] = {}  # by id, as far as they were needed


class _Cache:
    """Holds the threads that were added last, up to a number of rows."""

    def __init__(self) -> None:
        self.threads: OrderedDict[int, Thread] = OrderedDict()  # by call
        self._rows = 0

    def add(self, call_id: int, thread: Thread) -> None:
        self.threads[call_id] = thread
        self._rows += len(thread.rows) + _OVERHEAD_ROWS
        while self._rows > _CACHED_ROWS and len(self.threads) > 1:
            self.take(next(iter(self.threads)))

    def take(self, call_id: int) -> Thread | None:
        if thread := self.threads.pop(call_id, None):
            self._rows -= len(thread.rows) + _OVERHEAD_ROWS
        return thread


class Threads:
    """Writes and reads threads, and keeps the recent ones in memory."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.before_reading: Callable[[int], object] = lambda call_id: None  # may store rows that it lacks
        self.forget()

    def forget(self) -> None:
        # Two caches, so that one busy agent's earlier calls do not push out the last call of each other one.
        self._last, self._earlier = _Cache(), _Cache()

    def of(self, call_id: int) -> Thread:
        self.before_reading(call_id)
        while not (thread := self._cached(call_id)):
            all(self.load(call_id))
        return thread

    def _cached(self, call_id: int) -> Thread | None:
        return self._last.threads.get(call_id) or self._earlier.threads.get(call_id)

    def load(self, call_id: int) -> Iterator[bool]:
        """Reads a thread into memory, unless it is there. It yields True wherever it can be paused."""
        if self._cached(call_id):
            return
        held, depth = _load(self._db, call_id)
        ids, rows = [row_id for row_id, _ in held], []
        for start in range(0, len(held), _STEP):
            yield True
            step = slice(start, start + _STEP)
            found = zip(messages.rows(self._db, ids[step]), held[step], strict=True)
            rows += [_revised(row, version) if version else row for row, (_, version) in found]
        if not self._cached(call_id):  # it can have been read during a pause
            self._last.add(call_id, Thread(call_id, rows, depth, ids, [row.digest for row in rows]))

    def reply(self, call_id: int, reply_id: int) -> Row:
        replies = self.of(call_id).replies
        return replies.get(reply_id) or replies.setdefault(reply_id, messages.rows(self._db, [reply_id])[0])

    def note_reply(self, call_id: int, reply: Row) -> None:
        if thread := self._cached(call_id):
            thread.replies[reply.id] = reply

    def encode(
        self, call_id: int, rows: list[Row], base_id: int | None, patch_at: Callable[[int], bytes]
    ) -> tuple[int | None, str, bytes]:
        """Returns a new call's base, layout and versions. A chain of bases gets no longer than its thread."""
        base = self.of(base_id) if base_id else None
        if base is None or base.depth >= max(_SHORTEST_CHAIN, len(rows)):
            base = Thread(None, [], -1, [], [])
        same = layouts.shared_start(rows, base.rows)
        ids = base.ids[:same] + [row.id for row in rows[same:]]
        digests = base.digests[:same] + [row.digest for row in rows[same:]]
        layout = layouts.encode(ids, base.ids)
        inherited: list[Row | None] = []
        if same < len(base.rows):
            inherited += base.rows
            layouts.apply(layout, inherited, lambda row_id: None)
        versions = []
        for at, row in enumerate(rows[same:], same):
            before = inherited[at] if inherited else None
            if row != before if before else row.revised:
                versions.append(Version.of(at, row, patch_at(at)))
        if base_id and (earlier := self._last.take(base_id)):
            self._earlier.add(base_id, earlier)
        self._last.add(call_id, Thread(call_id, rows, base.depth + 1, ids, digests))
        return base.call_id, layout, msgspec.msgpack.encode(versions)

    def patch(self, row_id: int, sent: bytes) -> bytes:
        return _diff(messages.wire_of(self._db, row_id)[1], sent)


def as_sent(db: Connection, call_id: int, api: str) -> tuple[list[tuple[Row, str | None, bytes]], int]:
    """Returns each message of a call with its format and its JSON, as they were before any stamp.

    It also counts the messages that it leaves out because they are not stored.
    """
    held, _ = _load(db, call_id)
    sent, missing = [], 0
    for row, (row_id, version) in zip(messages.rows(db, [row_id for row_id, _ in held]), held, strict=True):
        stored_api, json = messages.wire_of(db, row_id)
        text = "" if json else (messages.text_of(db, row_id) or {"content": ""})["content"]
        if row.is_background and not (json or text):  # a stand-in
            missing += 1
        elif version and version.patch:
            stored_api, json = api, patched(json, version.patch)
            missing += not json
        elif not (json or row.key):  # imported as text alone
            json = dumps({"role": row.role, "content": text})
        if json:  # what was typed beside a tool's result is imported within that
            sent.append((_revised(row, version) if version else row, stored_api, json))
    return sent, missing


def repatch(db: Connection, call_id: int, position: int, row: Row, old: bytes, new: bytes) -> None:
    """Keeps a message of a call as it was sent, while its stored bytes change from `old` to `new`.

    `row` is the message as it was stored with `old`.
    """
    call = dict(db.execute("SELECT * FROM calls WHERE id = ?", (call_id,)).fetchone())
    versions = {one.position: one for one in read_versions(call["versions"])}
    held = versions.get(position) or Version.of(position, row, b"")
    versions[position] = replace(held, revised=True, patch=_diff(new, patched(old, held.patch) or new))
    call["versions"] = msgspec.msgpack.encode(list(versions.values()))
    db.execute(f"REPLACE INTO calls VALUES ({', '.join('?' * len(call))})", list(call.values()))


def _load(db: Connection, call_id: int) -> tuple[list[tuple[int, Version | None]], int]:
    chain = layouts.chain(db, call_id)
    held: list[tuple[int, Version | None]] = []
    for layout, versions in chain:
        layouts.apply(layout, held, lambda row_id: (row_id, None))
        for version in read_versions(versions) if versions else ():
            if version.position < len(held):
                held[version.position] = held[version.position][0], version
    return held, len(chain) - 1


def _revised(row: Row, version: Version) -> Row:
    revised, key, digest, stamps, date_line = msgspec.structs.astuple(version)[1:6]
    return replace(row, revised=revised, key=key, digest=digest, stamps=stamps, date_line=date_line)


def _diff(stored: bytes, sent: bytes) -> bytes:
    """Compresses `sent` with `stored` as the dictionary, as `zstd --patch-from` does."""
    if sent == stored:
        return b""
    if 0 < len(sent) - len(stored) <= _MOST_SPACES and _spaced(stored) == sent:
        return _SPACED
    options: dict[int, int] = {zstd.CompressionParameter.compression_level: 1}
    if len(stored) > 2**15:
        options[zstd.CompressionParameter.window_log] = min(27, len(stored).bit_length() + 1)
        options[zstd.CompressionParameter.enable_long_distance_matching] = True
    return zstd.compress(sent, options=options, zstd_dict=_dictionary(stored))


def patched(stored: bytes, patch: bytes) -> bytes:
    """Applies a patch. It gives nothing if the patch does not fit, as when an export was edited by hand."""
    if patch in (b"", _SPACED):
        return _spaced(stored) if patch else stored
    try:
        sent = zstd.decompress(patch, _dictionary(stored))
        return sent if loads(b"[%b]" % sent) else b""
    except (zstd.ZstdError, ValueError):
        return b""


def _spaced(json: bytes) -> bytes:
    """Adds the spaces that Python's `json.dumps` puts between strings, as most scripts send a reply back."""
    return json.replace(b'":"', b'": "').replace(b'","', b'", "')


def _dictionary(stored: bytes) -> tuple["zstd.ZstdDict", int]:
    return zstd.ZstdDict(stored.ljust(8), is_raw=True).as_prefix  # it takes none under 8 bytes
