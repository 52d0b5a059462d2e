"""Works out what calls cost, and why they missed the cache."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from clawmini.history.chats import OWN_CLIENT, among
from clawmini.history.database import UNSEEN, Connection, tuples
from clawmini.history.prices import Prices, Rates

EXPIRED = "the cache expired"
_SHORTEST_CACHE_LIFE = timedelta(minutes=5)
_SHORTEST_CACHED_PREFIX = 1024  # tokens


class Miss(NamedTuple):
    reason: str
    tokens: int | None  # that the request before held, and this one did not get from the cache
    cost: float | None  # of those, above what they would have cost from the cache


class Call(NamedTuple):
    id: int
    chat_id: int
    chat: str
    client: str
    project: str | None
    provider: str
    model: str
    started_at: str
    side: bool
    outcome: str
    cache_break: str | None
    first_token_ms: float | None
    input_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    cache_write_1h_tokens: int | None
    output_tokens: int | None
    last_id: int | None
    reply_id: int | None
    cost: float | None = None
    miss: Miss | None = None


_CALLS = f"""
    SELECT calls.id, chat_id, name, coalesce(client, '{OWN_CLIENT}'), {", ".join(Call._fields[4:-2])}
    FROM visible_calls AS calls CROSS JOIN chats ON chats.id = chat_id
"""


def calls(
    db: Connection, prices: Prices, chat_ids: list[int] | None, since: str = "", until: str = "~"
) -> Iterator[Call]:
    """Yields the calls of a period with their costs and cache misses, in the order they were stored."""
    caches: dict[int, _Cache] = {}
    query = f"""
        {_CALLS} WHERE started_at >= ? AND started_at < ? AND {among(chat_ids)}
        AND (outcome = 'ok' OR request_digest != ?) ORDER BY calls.id
    """  # an import's unanswered last message may never have been sent
    for record in tuples(db, query, since, until, UNSEEN):
        call, rates, cost = Call(*record), None, None
        if call.input_tokens is not None:
            rates = prices.rates(call.provider, call.model, call.started_at, call.input_tokens)
        if rates:
            written = call.cache_write_tokens or 0, call.cache_write_1h_tokens or 0
            cost = rates.cost(
                call.input_tokens or 0, call.cached_tokens or 0, *written, call.output_tokens or 0
            )
        if call.chat_id not in caches:
            caches[call.chat_id] = _Cache.before(db, call)
        miss = None if call.side else caches[call.chat_id].miss(call, rates)
        yield Call._make((*record, cost, miss))


class _Cache:
    """Follows what a provider has cached of one chat."""

    previous: Call | None = None  # the last call that the provider took
    reason: str | None = None  # what has changed since
    is_used: bool = False  # the provider has said that it caches

    @classmethod
    def before(cls, db: Connection, call: Call) -> "_Cache":
        cache = cls()
        query = f"{_CALLS} WHERE chat_id = ? AND calls.id < ? AND NOT side ORDER BY calls.id DESC LIMIT 20"
        for record in reversed(db.execute(query, (call.chat_id, call.id)).fetchall()):
            cache.miss(Call(*record), None)
        return cache

    def miss(self, call: Call, rates: Rates | None) -> Miss | None:
        """Takes the chat's next call. A change that a failed call brought is counted at its retry."""
        self.reason = call.cache_break or self.reason
        if call.input_tokens is None and call.outcome != "ok":
            return None
        previous, reason = self.previous, self.reason or (EXPIRED if self._has_expired(call) else None)
        self.previous, self.reason = call, None
        self.is_used |= bool(call.cached_tokens or call.cache_write_tokens)
        if not reason:
            return None
        if not previous or previous.input_tokens is None or call.input_tokens is None:
            return Miss(reason, None, None)
        tokens = max(0, min(previous.input_tokens, call.input_tokens) - (call.cached_tokens or 0))
        if not rates:
            return Miss(reason, tokens, None)
        written = call.cache_write_tokens
        paid = rates.writing(written, call.cache_write_1h_tokens or 0) / written if written else rates.input
        return Miss(reason, tokens, tokens * (paid - rates.cache_read))

    def _has_expired(self, call: Call) -> bool:
        if not (self.is_used and self.previous) or call.cached_tokens is None:
            return False
        prefix = min(self.previous.input_tokens or 0, call.input_tokens or 0)
        if prefix < _SHORTEST_CACHED_PREFIX or call.cached_tokens > prefix - _SHORTEST_CACHED_PREFIX:
            return False
        pause = datetime.fromisoformat(call.started_at) - datetime.fromisoformat(self.previous.started_at)
        return pause >= _SHORTEST_CACHE_LIFE


def _sum(values: Iterable[float | None]) -> Any:
    """Adds what is known. If nothing is, the sum is unknown too."""
    known = [value for value in values if value is not None]
    return round(sum(known), 6) if known else None


def total(group: list[Call]) -> dict[str, Any]:
    """Adds calls up. `unpriced` counts the answered ones whose cost is unknown."""
    tokens, cached = _sum(call.input_tokens for call in group), _sum(call.cached_tokens for call in group)
    waits = [call.first_token_ms for call in group if call.first_token_ms is not None]
    return {
        "requests": len(group),
        "failed": sum(call.outcome not in ("ok", "running", "pending") for call in group),
        "input_tokens": tokens,
        "cached_tokens": cached,
        "output_tokens": _sum(call.output_tokens for call in group),
        "cached_share": round(cached / tokens, 3) if tokens and cached is not None else None,
        "mean_first_token_ms": round(sum(waits) / len(waits), 0) if waits else None,
        "cost": _sum(call.cost for call in group),
        "unpriced": sum(call.cost is None and bool(call.reply_id or call.input_tokens) for call in group),
    }


def totals(found: list[Call], name_of: Callable[[Call], str | None], limit: int) -> list[dict[str, Any]]:
    """Adds calls up by a name, the latest first."""
    groups = defaultdict(list)
    for call in sorted(found, key=lambda call: call.started_at, reverse=True):
        groups[name_of(call)].append(call)
    return [{"name": name} | total(group) for name, group in list(groups.items())[:limit]]


def misses(found: list[Call], limit: int) -> list[dict[str, Any]]:
    """Lists the calls that missed the cache, the latest first."""
    rows = [
        {
            "call": call.id,
            "started_at": call.started_at,
            "chat": call.chat,
            "reason": call.miss.reason,
            "uncached_tokens": call.input_tokens and call.input_tokens - (call.cached_tokens or 0),
            "missed_tokens": call.miss.tokens,
            "cost": _sum([call.miss.cost]),
        }
        for call in found
        if call.miss
    ]
    return sorted(rows, key=lambda row: (row["started_at"], row["call"]), reverse=True)[:limit]


def misses_by_reason(found: list[Call]) -> list[dict[str, Any]]:
    """Adds the cache misses of each kind up, the dearest first."""
    groups = defaultdict(list)
    for call in found:
        if call.miss:
            groups[call.miss.reason].append(call.miss)
    rows = [
        {
            "name": reason,
            "misses": len(group),
            "missed_tokens": _sum(miss.tokens for miss in group),
            "cost": _sum(miss.cost for miss in group),
            "unpriced": sum(miss.cost is None for miss in group),
        }
        for reason, group in groups.items()
    ]
    return sorted(rows, key=lambda row: (row["cost"] or 0, row["missed_tokens"] or 0), reverse=True)
