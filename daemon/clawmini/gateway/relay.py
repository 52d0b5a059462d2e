"""Relays a client's request to its provider. Only stamps are added; all else passes as it came."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from clawmini.gateway import clients
from clawmini.gateway.placing import Placing
from clawmini.gateway.threads import Threads
from clawmini.history.database import Connection
from clawmini.providers import stamping
from clawmini.providers.calls import Call, open_call
from clawmini.providers.road import Exchange, Outlet, Road
from clawmini.providers.transport import Outgoing
from clawmini.settings.model import Settings
from clawmini.settings.zones import zone_for
from clawmini.times import iso
from clawmini.wire import FORMATS
from clawmini.wire.format import Format
from clawmini.wire.reader import Reader
from clawmini.wire.spans import UnknownShapeError

# Assistants' threads and stored completions have a /messages too, which is something else.
_NOT_CONVERSATIONS = ("/threads/", "/completions/")


class Endpoint(NamedTuple):
    wire: Format
    only_counts: bool


def endpoint_of(path: str) -> Endpoint | None:
    """By the path and not by the provider, since one server can speak all three formats."""
    path = path.partition("?")[0].rstrip("/")
    for wire in FORMATS.values():
        if path.endswith(wire.path) and not any(map(path.__contains__, _NOT_CONVERSATIONS)):
            return Endpoint(wire, False)
        if wire.counting_path and path.endswith(wire.counting_path):
            return Endpoint(wire, True)
    return None


class Gateway:
    def __init__(self, road: Road) -> None:
        self._road = road
        self._threads = Threads(road.store)
        self._reader = cache(lambda wire, client: Reader(wire, clients.habits_of(client)))

    async def relay(
        self, outgoing: Outgoing, headers: Mapping[str, str], settings: Settings, outlet: Outlet
    ) -> None:
        """`headers` are the client's own, before any were left out for the next hop."""
        endpoint = endpoint_of(outgoing.path) if outgoing.method == "POST" else None
        if endpoint:
            # That error comes before anything is sent, and takes back whatever was stored.
            with suppress(UnknownShapeError):
                return await self._stamp_and_relay(endpoint, outgoing, headers, settings, outlet)
        return await self._road.pass_through(outgoing, outlet)

    async def _stamp_and_relay(
        self,
        endpoint: Endpoint,
        outgoing: Outgoing,
        headers: Mapping[str, str],
        settings: Settings,
        outlet: Outlet,
    ) -> None:
        request = self._reader(endpoint.wire, clients.client_of(headers, outgoing.body)).read(outgoing.body)
        store, now = self._road.store, self._road.clock()
        zone, style = zone_for(settings.timezone), settings.style.name

        def stamp_only(_: Connection) -> bytes:
            plan = Placing(store, self._threads, request, headers, now, zone).plan
            return stamping.stamp(request, plan.rows, style, dated=plan.dated).body

        def place(_: Connection) -> tuple[Placing, Call]:
            placing = Placing(store, self._threads, request, headers, now, zone)
            call = open_call(store, outgoing.provider, placing.plan, style, iso(now))
            self._threads.remember(call.id, placing.thread)
            return placing, call

        if endpoint.only_counts:
            return await self._road.pass_through(
                outgoing._replace(body=await store.rehearse(stamp_only)), outlet
            )
        placing, call = await store.write(place)
        exchange = Exchange(self._road, call, zone, placing.keep_reply)
        return await exchange.run(outgoing.path, outgoing.headers, outlet, patience=None)
