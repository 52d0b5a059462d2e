"""Relays a client's request to its provider. Only stamps are added; all else passes as it came."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress

from clawmini import clients
from clawmini.core.backlog import Backlog
from clawmini.core.cache import PrefixCache
from clawmini.core.core import LONG_HISTORY, Call, Core
from clawmini.core.request import parse
from clawmini.core.storing import Arrival
from clawmini.errors import ClawminiError
from clawmini.formats import endpoint_of
from clawmini.formats.base import Endpoint
from clawmini.formats.reply import Reply
from clawmini.formats.spans import UnknownShapeError
from clawmini.history import traffic
from clawmini.history.store import KEEP_SECONDS, Store
from clawmini.pacing import pause
from clawmini.settings.values import Settings
from clawmini.settings.zones import zone_for
from clawmini.stamps.moment import Moment, Zone
from clawmini.times import Clock, iso
from clawmini.upstream.client import Outgoing, ProviderClient
from clawmini.upstream.exchange import ResponseSink, exchange, pass_through

log = logging.getLogger(__name__)

_HEAD_START_SECONDS = 0.004  # for sending a request, before its backlog is stored
_STEP_SECONDS = 0.001
_LONG_STEP_SECONDS = 0.012  # saves commits, each of which writes pages all over an index


class _PassesUnstamped(Exception):
    """A model request cannot be stamped. The message says why."""


class Gateway:
    def __init__(self, store: Store, core: Core, client: ProviderClient, clock: Clock) -> None:
        self.cache = PrefixCache()
        self._store, self._core, self._client, self._clock = store, core, client, clock

    async def relay(
        self,
        outgoing: Outgoing,
        headers: Mapping[str, str],
        only: str,
        settings: Settings,
        sink: ResponseSink,
    ) -> None:
        """Relays one request. `headers` are the client's own, and `only` can name the one client to stamp."""
        zone = zone_for(settings.timezone)
        with self._store.request():
            call = None
            if endpoint := endpoint_of(outgoing.method, outgoing.path):
                try:
                    call = await self._prepare(endpoint, outgoing, headers, only, settings, zone)
                except _PassesUnstamped as reason:
                    if endpoint.purpose != "count" and not endpoint.wire.only_loads(outgoing.body):
                        await self._count_unstamped(headers.get("User-Agent", ""), str(reason))
            if call:
                await self._send(call, outgoing, zone, sink)
            else:
                await pass_through(self._client, outgoing, sink)

    async def _send(self, call: Call, outgoing: Outgoing, zone: Zone, sink: ResponseSink) -> None:
        """Sends a call, and stores what comes of it before the client gets the reply's end."""
        reply = call.wire.reply()
        storing = call.backlog and asyncio.create_task(self._store_in_steps(call.backlog, reply))
        async with exchange(self._client, outgoing, call.wire, reply, sink) as response:
            # A failure to fetch a reply says nothing of the call that is making it.
            if call.body or reply.ended:
                moment = Moment.of(self._clock(), zone)
                try:
                    if storing:
                        await storing
                finally:
                    await self._store.keep(lambda _: self._core.record(call, response, moment))

    async def _store_in_steps(self, backlog: Backlog, reply: Reply) -> None:
        def step(_: object) -> bool:
            holds_up_nothing = reply.ended and not self._store.is_shared()
            return backlog.store(_LONG_STEP_SECONDS if holds_up_nothing else _STEP_SECONDS)

        await asyncio.sleep(_HEAD_START_SECONDS)
        with suppress(ClawminiError, TimeoutError):  # `record` tries again, and says why it cannot
            while True:
                async with asyncio.timeout(KEEP_SECONDS):
                    if not await self._store.write(step):
                        return
                await pause()

    async def _prepare(
        self,
        endpoint: Endpoint,
        outgoing: Outgoing,
        headers: Mapping[str, str],
        only: str,
        settings: Settings,
        zone: Zone,
    ) -> Call | None:
        """Stamps the outgoing request, and returns its call if there is a reply to store."""
        if endpoint.purpose == "fetch":
            return self._store.read(lambda _: self._core.pending(endpoint.groups["id"]))
        if endpoint.purpose == "unstamped":
            raise _PassesUnstamped("its endpoint takes no messages")
        if headers.get("Authorization", "").startswith("AWS4-") or "X-Amz-Signature=" in outgoing.path:
            raise _PassesUnstamped("it is signed, so a stamp would have it refused")
        is_count = endpoint.purpose == "count"
        try:
            steps = parse(self.cache, endpoint, outgoing.body, headers)
            while not (request := next(steps)):
                await pause()
            if only and only != request.client:
                raise _PassesUnstamped(f"it came from another program than {only}")
            if len(request.entries) > LONG_HISTORY:
                await self._store.read_in_steps(self._core.search_history(request))
            arrival = Arrival(
                Moment.of(self._clock(), zone), settings.style.name, settings.tool_stamp_seconds
            )
            provider = outgoing.provider.name
            call = await self._store.write(
                lambda _: self._core.prepare(request, provider, arrival), dry_run=is_count
            )
        except UnknownShapeError:
            raise _PassesUnstamped("its body is in a shape that clawmini does not know") from None
        outgoing.body, outgoing.streams = call.body, request.options.streams
        return None if is_count else call

    async def _count_unstamped(self, user_agent: str, reason: str) -> None:
        name, now = (
            clients.recognise(user_agent, b"").name or clients.product_of(user_agent),
            iso(self._clock()),
        )
        try:
            await self._store.write(lambda db: traffic.count_unstamped(db, name, reason, now))
        except ClawminiError as error:
            log.warning("%s", error)
