"""Relays a client's request to its provider. Only stamps are added; all else passes as it came."""

from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import NamedTuple

from clawmini.gateway import clients
from clawmini.gateway.placing import Placer
from clawmini.gateway.storing import Storer
from clawmini.gateway.threads import Threads
from clawmini.history.database import Connection
from clawmini.history.messages import Draft, Row
from clawmini.providers import stamping
from clawmini.providers.calls import Call, open_call
from clawmini.providers.road import Exchange, Outlet, Road
from clawmini.providers.stamping import Stamped
from clawmini.providers.transport import Outgoing
from clawmini.recent import Recent
from clawmini.settings.values import Settings
from clawmini.settings.zones import zone_for
from clawmini.stamps.moment import Moment
from clawmini.wire import FORMATS
from clawmini.wire.format import Format
from clawmini.wire.reader import Reader
from clawmini.wire.recall import RECENT_BYTES, weight_of
from clawmini.wire.spans import UnknownShapeError

# Assistants' threads and stored completions have a /messages too, which is something else.
_NOT_CONVERSATIONS = ("/threads/", "/completions/")


class Endpoint(NamedTuple):
    wire: Format
    only_counts: bool


@lru_cache(maxsize=64)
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
        self._stamped: Recent[int, Stamped] = Recent(RECENT_BYTES)  # by the request's serial

    async def relay(
        self, outgoing: Outgoing, headers: Mapping[str, str], settings: Settings, outlet: Outlet
    ) -> None:
        """`headers` are the client's own, before any were left out for the next hop."""
        if outgoing.method == "POST" and (endpoint := endpoint_of(outgoing.path)):
            try:
                return await self._stamp_and_relay(endpoint, outgoing, headers, settings, outlet)
            except UnknownShapeError:
                pass  # that comes before anything is sent, and takes back whatever was stored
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
        store, zone, style = self._road.store, zone_for(settings.timezone), settings.style.name
        arrival = Moment.of(self._road.clock(), zone)
        placer = Placer(store, self._threads, request, headers, arrival)
        earlier = self._stamped.take(request.follows) or stamping.NOTHING

        def stamp_only(_: Connection) -> bytes:
            plan = placer.place().plan
            return stamping.stamp(request, plan.rows, style, dated=plan.dated, earlier=earlier).body

        def open_its_call(_: Connection) -> tuple[Call, Storer]:
            placed = placer.place()
            call = open_call(store, outgoing.provider, placed.plan, style, arrival.at, earlier)
            self._threads.remember(call.id, placed.thread)
            return call, placed.storer

        if endpoint.only_counts:
            outgoing.body = await store.write(stamp_only, rehearsal=True)
            return await self._road.pass_through(outgoing, outlet)
        call, storer = await store.write(open_its_call)
        self._stamped.keep(request.serial, call.stamped, weight_of(request))
        exchange = Exchange(self._road, call, zone, partial(self._keep_reply, storer))
        return await exchange.run(outgoing.path, outgoing.headers, outlet, patience=None)

    def _keep_reply(self, storer: Storer, _: Connection, draft: Draft, now: str) -> Row:
        reply = storer.keep_reply(draft, now)
        self._threads.add_reply(storer.call_id, reply)
        return reply
