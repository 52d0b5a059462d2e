"""Parses a request into entries, and notes where each lies in its bytes."""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct, field
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from clawmini import clients
from clawmini.clients.profile import ClientProfile
from clawmini.core.cache import Columns, Prefix, PrefixCache, Splice
from clawmini.core.entry import Entry, own_part, read_entry
from clawmini.errors import ClawminiError
from clawmini.formats import spans
from clawmini.formats.base import Endpoint, Format, Options, WritableFormat
from clawmini.formats.message import Json, Message
from clawmini.formats.spans import Span, UnknownShapeError
from clawmini.history.database import storable
from clawmini.history.messages import Row

# The tools and a system prompt in a field of its own count as messages too, and are stored as such.
_TOOLS = b'{"role":"system","tools":%b}'
_SYSTEM = b'{"role":"system","content":%b}'
_SYSTEM_ROLE = re.compile(rb'"role"\s*+:\s*+"(?:system|developer)"')
_SECRET = re.compile("auth|secret|headers|api_?key|token", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"(?<=://)[^/@]++(?=@)|(?<=[^/]/)[^/?]{16,}|(?<=\?).+")  # user, long step, query
_SCHEMAS = ("function", "functionDeclarations", "function_declarations", "parameters", "input_schema")
_STEP = 100  # messages, which take under a millisecond to read
_OURS = ClientProfile("", tags=(), context=(), date_lines=())


class Request(Struct):
    wire: Format
    body: bytes
    options: Options
    profile: ClientProfile
    spans: list[Span] = []
    entries: list[Entry] = []  # one for each span: the tools, the system prompt, then the listed messages
    wrappers: list[bytes] = []  # for the first spans, which are not whole messages
    decoded: dict[int, Message] = {}  # by digest: the messages that parsing had to decode
    prompt_length: int = 0  # entries at the start that are background
    columns: Columns = Columns()  # of the listed messages
    seen: Prefix = Prefix()  # its start, if that was remembered
    splice: Splice = field(default_factory=Splice)  # to be remembered with its own
    # A client's request says where it belongs.
    client: str | None = None
    session: str = ""
    parent_session: str = ""  # of a subagent
    is_side: bool = False
    is_classifier: bool = False  # a side request that judges the conversation, and so gets it as it is
    unknown: range = range(0)  # indexes of entries whose keys were looked for ahead, in vain
    # One of our own comes with its chat, and a row for each message after the system prompt.
    chat_id: int | None = None
    rows: Sequence[Row] = ()
    versions: dict[int, tuple[Row, bytes]] = {}  # by id: a row as it is sent and its patch, if made ahead

    def json(self, index: int) -> bytes:
        """Returns a message's JSON as it is stored."""
        start, end = self.spans[index]
        if index >= len(self.wrappers):
            return self.body[start:end]
        json = self.wrappers[index] % self.body[start:end]
        return _without_secrets(json) if self.wrappers[index] is _TOOLS else json

    def origin(self, index: int) -> int:
        """Returns the offset in the body from which offsets in a message's JSON count."""
        return self.spans[index][0] - (self.wrappers[index].index(b"%") if index < len(self.wrappers) else 0)

    def message(self, index: int) -> Message:
        """Returns a message without what the client added to it."""
        decoded = self.decoded.get(self.entries[index].digest)
        return decoded or own_part(self.wire.parse(self.json(index)), self.profile)

    def kind_of(self, role: str) -> str:
        return "task" if self.parent_session and role == "user" else "message"

    @property
    def tools_digest(self) -> bytes:
        start, end = self.spans[0] if _TOOLS in self.wrappers else (0, 0)
        return xxh3_64_digest(memoryview(self.body)[start:end])

    def prompt_digest(self, *, undated: bool) -> bytes:
        """Digests the system prompt as the provider gets it, with or without its date line."""
        pieces: list[bytes] = []
        for index, entry in enumerate(self.entries[: self.prompt_length]):
            if undated and entry.date_line:
                (start, end), origin = self.spans[index], self.origin(index)
                pieces += (
                    self.body[start : origin + entry.date_line[0]],
                    self.body[origin + entry.date_line[1] : end],
                )
            elif entry.mark != "tools":
                pieces.append(entry.fingerprint)
        return xxh3_64_digest(b"".join(pieces))


def parse(
    cache: PrefixCache, endpoint: Endpoint, body: bytes, headers: Mapping[str, str]
) -> Iterator[Request | None]:
    """Parses a client's request, and yields it. Before that it yields None wherever it can be paused.

    Raises UnknownShapeError if the body is JSON, but no conversation that we know.
    """
    try:
        yield from _parse(cache, endpoint, body, headers)
    except UnicodeDecodeError:
        raise ClawminiError("the request is not in UTF-8") from None
    except ValueError:
        raise UnknownShapeError from None


def build(
    cache: PrefixCache, wire: WritableFormat, fields: Json, prompt: str | None, messages: list[bytes]
) -> Iterator[Request | None]:
    """Puts a request of our own together from its messages' JSON, and yields it as `parse` does."""
    if prompt and wire.system_fields:
        fields = fields | {wire.system_fields[0]: prompt}
    elif prompt:
        messages = [spans.dumps(wire.write(Message.saying("system", prompt)))[1:-1], *messages]
    head = spans.dumps(fields | {wire.messages_field: []})
    pieces = list(messages) or [b""]  # so that a long body is copied only once
    pieces[0] = head.removesuffix(b"]}") + pieces[0]
    pieces[-1] += b"]}"
    body = b",".join(pieces)
    request = Request(wire, body, Options(fields["model"], streams=True), _OURS)
    seen = request.seen = cache.take(wire, body)
    places, at = [], seen.extent[1] or len(head) - len(b"]}")
    for message in messages[len(seen.spans) :]:
        places.append((at, at + len(message)))
        at += len(message) + len(b",")
    entries = yield from _read_in_steps(cache, request, places)
    entries, places = seen.entries + entries, seen.spans + places
    _assemble(cache, request, spans.fields(head, (0, len(head))), places, entries)
    request.splice = cache.keep(wire, _OURS, body, places, entries, request.columns)
    yield request


def _parse(
    cache: PrefixCache, endpoint: Endpoint, body: bytes, headers: Mapping[str, str]
) -> Iterator[Request | None]:
    wire, agent = endpoint.wire, headers.get("User-Agent", "")
    prefix = cache.take(wire, body)
    fields, places = _scan(wire, body, prefix)
    options = wire.options(_read_options(wire, body, fields), endpoint)
    if not (places or options.is_held_by_provider):
        raise UnknownShapeError
    profile = clients.recognise(agent, _prompt_of(wire, body, fields, prefix.spans or places))
    if profile is clients.UNKNOWN:
        profile = clients.by_signs(
            _start_of(body, fields.get("tools"), clients.TOOLS_BYTES)
            + _start_of(body, places[-1] if places else None, clients.PROMPT_BYTES)
        )
    request = Request(wire, body, options, profile, client=profile.name or clients.product_of(agent))

    seen = prefix.entries
    if prefix.profile is not profile:
        seen, places = [], prefix.spans + places
    else:
        request.seen = prefix
    entries = yield from _read_in_steps(cache, request, places)
    if wire.spreads_replies:
        places = _join_replies(places, entries)
        entries = yield from _read_in_steps(cache, request, places)
    entries, places = seen + entries, prefix.spans[: len(seen)] + places
    for index in range(max(1, len(seen)), len(entries)) if profile.synthetic else ():
        if entries[index - 1].mark == "synthetic" and entries[index].role == "assistant":
            entries[index] = entries[index].as_background()
    _assemble(cache, request, fields, places, entries)
    request.splice = cache.keep(wire, profile, body, places, entries, request.columns)
    _read_headers(request, headers)
    yield request


def _scan(wire: Format, body: bytes, prefix: Prefix) -> tuple[dict[str, Span], list[Span]]:
    """Finds the top-level fields, and the listed items that come after the prefix."""
    start, end = prefix.extent
    rest, cut = body[:start] + body[end:] if end else body, end - start
    fields = spans.fields(rest, (0, len(rest)))
    if (where := fields.pop(wire.messages_field, None)) is None:
        raise UnknownShapeError
    is_text = wire.spreads_replies and rest.startswith(b'"', where[0])
    places = [where] if is_text else spans.objects(rest, where)
    if cut and not places:  # a comma ends the list, which is not JSON
        return _scan(wire, body, Prefix())
    spans.check_count(len(prefix.spans) + len(places))
    if cut:
        fields = {name: (a, b) if a < start else (a + cut, b + cut) for name, (a, b) in fields.items()}
        places = [(a + cut, b + cut) for a, b in places]
    return fields, places


def _read_options(wire: Format, body: bytes, fields: dict[str, Span]) -> Json:
    """Checks the fields that are not read as messages, and decodes those that the format asks for."""
    options = {}
    for name, (start, end) in fields.items():
        if name != "tools" and name not in wire.system_fields:
            spans.check_depth(json := body[start:end], above=1)
            json.decode()
            if name in wire.option_fields:
                options[name] = spans.loads(json)
    return options


def _prompt_of(wire: Format, body: bytes, fields: dict[str, Span], places: list[Span]) -> bytes:
    """Returns the first bytes of the system prompt, wherever the request has it."""
    start, end = next((fields[name] for name in wire.system_fields if name in fields), (0, 0))
    if not end and places:
        start, end = places[0]
        if not (
            _SYSTEM_ROLE.search(body, start, min(end, start + 50)) or _SYSTEM_ROLE.search(body, end - 50, end)
        ):
            return b""
    return _start_of(body, (start, end), clients.PROMPT_BYTES)


def _start_of(body: bytes, span: Span | None, most: int) -> bytes:
    return body[span[0] : min(span[1], span[0] + most)] if span else b""


def _read_in_steps(
    cache: PrefixCache, request: Request, places: list[Span]
) -> Generator[None, None, list[Entry]]:
    known, entries = cache.entries(request.wire, request.profile, len(places)), []
    for start in range(0, len(places), _STEP):
        if len(places) > _STEP:
            yield
        entries += _read(known, request, places[start : start + _STEP])
    return entries


def _read(
    known: dict[int, Entry], request: Request, places: list[Span], wrapper: bytes | None = None
) -> list[Entry]:
    wire, profile, view, entries = request.wire, request.profile, memoryview(request.body), []
    for start, end in places:
        raw = wrapper % view[start:end] if wrapper else view[start:end]
        if (entry := known.get(digest := xxh3_64_intdigest(raw))) is None:
            spans.check_depth(json := bytes(raw), above=0 if wrapper else 2)
            whole = wire.parse(json)
            own = request.decoded[digest] = own_part(whole, profile)
            entry = known[digest] = read_entry(whole, own, json, digest, profile)
            if wrapper is _TOOLS:
                entry.mark, entry.key = "tools", xxh3_64_digest(_without_secrets(json))
        entries.append(entry)
    return entries


def _join_replies(places: list[Span], entries: list[Entry]) -> list[Span]:
    joined: list[Span] = []
    for is_reply, group in groupby(
        zip(places, entries, strict=True), lambda pair: pair[1].role == "assistant"
    ):
        run = [place for place, _ in group]
        joined += [(run[0][0], run[-1][1])] if is_reply else run
    return joined


def _assemble(
    cache: PrefixCache, request: Request, fields: dict[str, Span], places: list[Span], entries: list[Entry]
) -> None:
    for name in ("tools", *request.wire.system_fields):
        if (span := fields.get(name)) and not request.body.startswith(b"null", span[0]):
            request.wrappers.append(_TOOLS if name == "tools" else _SYSTEM)
            request.spans.append(span)
            known = cache.entries(request.wire, request.profile, len(entries))
            request.entries += _read(known, request, [span], request.wrappers[-1])
    request.columns = request.seen.columns.plus(entries[len(request.seen.entries) :])
    request.spans += places
    request.entries += entries
    said = (index for index, entry in enumerate(request.entries) if entry.role != "system")
    request.prompt_length = next(said, len(request.entries))


def _read_headers(request: Request, headers: Mapping[str, str]) -> None:
    """Notes which conversation a request belongs to, and whether it is a side request."""
    profile, entries = request.profile, request.entries
    request.session = storable(request.options.conversation or clients.session_of(headers))[:200]
    request.parent_session = parent = storable(headers.get(profile.parent_header, ""))[:200]
    if request.session and (subagent := headers.get(profile.subagent_header)):
        request.parent_session = f"{request.session}/{parent}" if parent else request.session
        request.session += f"/{storable(subagent)[:200]}"
    if profile.side or profile.side_headers:
        last = next((entry for entry in reversed(entries) if entry.blocks or entry.role != "system"), None)
        prompt = [entry for entry in entries[: request.prompt_length] if not entry.blocks]
        marks = {entry.mark for entry in (*prompt, last) if entry}
        is_named = any(headers.get(name) == value for name, value in profile.side_headers)
        is_probe = profile.probes and request.options.is_probe
        request.is_classifier = "classifier" in marks
        request.is_side = "aside" not in marks and (
            request.is_classifier or "side" in marks or is_named or is_probe
        )


def _without_secrets(json: bytes) -> bytes:
    """Blanks the credentials that hosted tools carry, such as those of an MCP server."""

    def blanked(value: Any, is_secret: bool, field: str = "") -> Any:
        if isinstance(value, list):
            return [blanked(item, is_secret) for item in value]
        if isinstance(value, dict):
            return {
                name: item
                if name in _SCHEMAS
                else blanked(item, is_secret or bool(_SECRET.search(name)), name)
                for name, item in value.items()
            }
        if not isinstance(value, str):
            return value
        return (
            "[key]" if is_secret else _SECRET_IN_URL.sub("[key]", value) if field.endswith("url") else value
        )

    tools = spans.loads(json)
    return json if (safe := blanked(tools, is_secret=False)) == tools else spans.dumps(safe)
