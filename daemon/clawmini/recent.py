"""A cache that is bounded by what its values weigh, and is as quick to look into as a dict."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Forgets the oldest values first."""

    def __init__(self, room: int) -> None:
        self._room, self._taken = room, 0
        self._values: OrderedDict[K, V] = OrderedDict()
        self._weights: dict[K, int] = {}
        self.get, self.values = self._values.get, self._values.values

    def keep(self, key: K, value: V, weight: int) -> V:
        if weight <= self._room:
            self._taken += weight - self._weights.get(key, 0)
            self._values[key], self._weights[key] = value, weight
            while self._taken > self._room:
                self.take(next(iter(self._values)))
        return value

    def take(self, key: K) -> V | None:
        self._taken -= self._weights.pop(key, 0)
        return self._values.pop(key, None)

    def clear(self) -> None:
        self._taken = 0
        self._values.clear()
        self._weights.clear()
