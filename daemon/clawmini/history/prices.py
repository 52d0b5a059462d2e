"""Looks up list prices in genai-prices, which holds them offline."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from clawmini.settings.values import Provider

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Nobody runs these on their own machine, so a provider there that serves one is a proxy for its maker.
_HOSTED_ONLY = re.compile(r"claude-|gemini-|gpt-\d|o\d\b")


class Rates(NamedTuple):
    """US dollars for one token of each kind, and for the request itself."""

    input: float
    cache_read: float
    cache_write: float
    output: float
    request: float

    def cost(self, input_tokens: int, cached: int, written: int, output_tokens: int) -> float:
        plain = max(0, input_tokens - cached - written)
        tokens = plain * self.input + cached * self.cache_read + written * self.cache_write
        return tokens + output_tokens * self.output + self.request


class Prices:
    def __init__(self, providers: Mapping[str, Provider]) -> None:
        self._providers = providers
        self._model = cache(self._find_model)
        self._by_tier = cache(self._find_rates)

    def rates(self, provider: str, model: str, at: str, input_tokens: int) -> Rates | None:
        """Returns the rates for a request of that size at that time, or None if the model is unknown."""
        if self._model(provider, model) is None:
            return None
        # Prices change at a full or half hour, and some are higher for long requests.
        tiers = self._by_tier(provider, model, at[:14] + ("00Z" if at[14] < "3" else "30Z"))
        return next((rates for start, rates in tiers if input_tokens > start), None)

    def _find_model(self, provider_name: str, model: str) -> "ModelInfo | None":
        provider = self._providers.get(provider_name)
        if provider and provider.is_local and not _HOSTED_ONLY.match(model):
            return None
        # Imported here, as it takes several times as long as the rest of a command.
        from genai_prices.data_snapshot import get_snapshot

        # A host that the library does not know is taken to charge what the model's maker does.
        for url in (provider.base_url, None) if provider else (None,):
            with suppress(LookupError):
                return get_snapshot().find_provider_model(model, None, None, url)[1]
        return None

    def _find_rates(self, provider: str, model: str, at: str) -> list[tuple[int, Rates]]:
        """Returns each tier's rates with the size above which they hold, largest first."""
        from genai_prices.types import TieredPrices

        found = self._model(provider, model)
        prices = vars(found.get_prices(datetime.fromisoformat(at))) if found else {}
        if not any(prices.values()) and not model.endswith(":free"):
            return []

        def rates_above(size: int) -> Rates:
            def rate(name: str, default: float = 0.0, per: int = 1_000_000) -> float:
                price = prices.get(name)
                if isinstance(price, TieredPrices):
                    price = [price.base, *(tier.price for tier in price.tiers if tier.start <= size)][-1]
                return default if price is None else float(price) / per

            plain = rate("input_mtok")
            cached = rate("cache_read_mtok", plain), rate("cache_write_mtok", plain)
            return Rates(plain, *cached, rate("output_mtok"), rate("requests_kcount", per=1000))

        tiered = [price for price in prices.values() if isinstance(price, TieredPrices)]
        starts = {-1, *(tier.start for price in tiered for tier in price.tiers)}
        return [(start, rates_above(start)) for start in sorted(starts, reverse=True)]
