"""Looks up list prices in genai-prices, which holds them offline.

Importing it takes several times as long as the rest of a command, so what it answers is kept in a file.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache, cached_property
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any, NamedTuple

from clawmini.settings.values import Provider
from clawmini.workspace import Workspace, read_file, write_file

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

# Nobody runs these on their own machine, so a provider there that serves one is a proxy for its maker.
_HOSTED_ONLY = re.compile(r"claude-|gemini-|gpt-\d|o\d\b")


class Rates(NamedTuple):
    """US dollars for one token of each kind, and for the request itself."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float
    request: float

    def writing(self, written: int, for_an_hour: int) -> float:
        """Prices the tokens that went into the cache, some of them for an hour."""
        return (written - for_an_hour) * self.cache_write + for_an_hour * self.cache_write_1h

    def cost(self, input_tokens: int, cached: int, written: int, for_an_hour: int, output: int) -> float:
        tokens = max(0, input_tokens - cached - written) * self.input + cached * self.cache_read
        return tokens + self.writing(written, for_an_hour) + output * self.output + self.request


# Each size of request above which rates hold, largest first.
Tiers = list[tuple[int, Rates]]
# Each day from which prices hold, latest first, with the tiers of the whole day or of each half hour.
Schedule = list[tuple[str, list[Tiers]]]


class Prices:
    def __init__(self, providers: Mapping[str, Provider], workspace: Workspace) -> None:
        self._providers, self._path = providers, workspace.data_file("prices.json")
        self._schedule = cache(self._find_schedule)

    def rates(self, provider: str, model: str, at: str, input_tokens: int) -> Rates | None:
        """Returns the rates for a request of that size at that time, or None if the model is unknown."""
        for day, parts in self._schedule(provider, model):
            if at >= day:
                for size, rates in parts[int(at[11:13]) * 2 + (at[14] >= "3") if len(parts) > 1 else 0]:
                    if input_tokens > size:
                        return rates
                break
        return None

    def _find_schedule(self, provider_name: str, model: str) -> Schedule:
        provider = self._providers.get(provider_name)
        if provider and provider.is_local and not _HOSTED_ONLY.match(model):
            return []
        url = provider and provider.base_url
        if (key := f"{url} {model}") not in self._kept:
            found = _find_model(url, model)
            self._kept[key] = _schedule_of(found, is_free=model.endswith(":free")) if found else []
            with suppress(OSError):
                write_file(self._path, json.dumps([_version(), self._kept]).encode())
        return [
            (day, [[(size, Rates(*rates)) for size, rates in tiers] for tiers in parts])
            for day, parts in self._kept[key]
        ]

    @cached_property
    def _kept(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            version, schedules = json.loads(read_file(self._path) or b"")
            if version == _version():
                return dict(schedules)
        return {}


@cache
def _version() -> str:
    """Names the installs of the library and of this module."""
    library = PathFinder.find_spec("genai_prices")
    files = [library.origin, __file__] if library and library.origin else [__file__]
    return " ".join(f"{found.st_ino} {found.st_ctime_ns}" for found in map(os.stat, files))


def _find_model(base_url: str | None, model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    # A host that the library does not know is taken to charge what the model's maker does.
    for url in (base_url, None):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(model, None, None, url)[1]
    return None


def _schedule_of(model: "ModelInfo", *, is_free: bool) -> Schedule:
    """Asks for a model's prices at each time that they can change: on some days, and by the half hour."""
    from genai_prices.types import StartDateConstraint

    conditions = [one.constraint for one in model.prices] if isinstance(model.prices, list) else []
    days = [one.start_date for one in conditions if isinstance(one, StartDateConstraint)]
    half_hours = range(48 if len(days) + conditions.count(None) < len(conditions) else 1)

    def tiers(day: date, half_hour: int) -> Tiers:
        prices = model.get_prices(datetime.fromisoformat(f"{day}T00:00Z") + timedelta(hours=half_hour / 2))
        return _tiers_of(prices) if is_free or any(vars(prices).values()) else []

    return [
        (day.isoformat(), [tiers(day, half_hour) for half_hour in half_hours])
        for day in sorted({date(1970, 1, 1), *days}, reverse=True)
    ]


def _tiers_of(prices: "ModelPrice") -> Tiers:
    from genai_prices.types import TieredPrices

    def rates_above(size: int) -> Rates:
        def rate(name: str, default: float = 0.0, per: int = 1_000_000) -> float:
            price = vars(prices).get(name)
            if isinstance(price, TieredPrices):
                price = [price.base, *(tier.price for tier in price.tiers if tier.start <= size)][-1]
            return default if price is None else float(price) / per

        plain = rate("input_mtok")
        write = rate("cache_write_mtok", plain)
        cached = rate("cache_read_mtok", plain), write, rate("cache_write_1h_mtok", write)
        return Rates(plain, *cached, rate("output_mtok"), rate("requests_kcount", per=1000))

    tiered = [price for price in vars(prices).values() if isinstance(price, TieredPrices)]
    starts = {-1, *(tier.start for price in tiered for tier in price.tiers)}
    return [(start, rates_above(start)) for start in sorted(starts, reverse=True)]
