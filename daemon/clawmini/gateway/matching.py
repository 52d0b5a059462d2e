"""Pairs the messages of two versions of one conversation, by their keys alone."""

from collections import defaultdict
from collections.abc import Hashable

from clawmini.history.layouts import shared_start

Keys = list[bytes | None]


def run_around(sent: Keys, stored: Keys, here: int, there: int) -> tuple[int, int]:
    """With `sent[here]` laid on `stored[there]`: where in `sent` the unbroken match starts and stops."""
    goes_back = here and there and sent[here - 1] == stored[there - 1]
    back = shared_start(sent[here - 1 :: -1], stored[there - 1 :: -1]) if goes_back else 0
    return here - back, here + 1 + shared_start(sent[here + 1 :], stored[there + 1 :])


def pair_up(sent: Keys, stored: Keys) -> dict[int, int]:
    """Positions in `stored` by position in `sent`, across dropped, added and changed messages.

    Messages pair in order if they are equally many on both sides. "yes" often is not, so what is left
    is tried again together with the message after it, and then with the one before.
    """
    pairs: dict[int, int] = {}
    for neighbour in (0, 1, -1):
        ours = _positions(sent, neighbour, set(pairs))
        theirs = _positions(stored, neighbour, set(pairs.values()))
        for look, here in ours.items():
            if len(here) == len(theirs.get(look, ())):
                pairs.update(zip(here, theirs[look], strict=True))
        if len(pairs) in (len(sent), len(stored)):
            break
    return pairs


def _positions(keys: Keys, neighbour: int, taken: set[int]) -> dict[Hashable, list[int]]:
    found: dict[Hashable, list[int]] = defaultdict(list)
    for at, key in enumerate(keys):
        if at not in taken and 0 <= at + neighbour < len(keys):
            found[key, keys[at + neighbour]].append(at)
    return found
