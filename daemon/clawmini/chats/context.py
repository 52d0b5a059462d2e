"""Keeps a long chat within the model's context.

Dropping a turn at each request would change the start of every request, and lose the cache each time.
So the oldest turns go in one large step, and the requests after it only grow again.
A cut is the place among a draft's ids where the request is to start, so 0 leaves nothing out.
"""

from itertools import accumulate

from clawmini.chats.assembly import Draft, Item

_FULL = 0.85  # of the context; the rest is for the reply
_BYTES_A_TOKEN = 3.5
_TOKENS_A_MESSAGE = 15  # its stamp and its role


def _sizes(items: list[Item]) -> list[float]:
    return [item.size / _BYTES_A_TOKEN + _TOKENS_A_MESSAGE for item in items]


def tokens(draft: Draft) -> float:
    """Estimates the size of a draft's messages."""
    return sum(_sizes(draft.items))


def fullness(draft: Draft, context_tokens: int) -> float:
    """Estimates the share of their room that the messages take. The provider's last count corrects it."""
    sizes, fixed, scale = _sizes(draft.items), draft.bare_size / _BYTES_A_TOKEN, 1.0
    for before in reversed(range(len(sizes))):
        if (item := draft.items[before]).input_tokens and item.length == before:
            scale = max(0.5, item.input_tokens / (fixed + sum(sizes[:before])))
            break
    return sum(sizes) / max(1, _FULL * context_tokens / scale - fixed)


def to_fit(draft: Draft, context_tokens: int | None) -> int:
    """Cuts a chat that has filled its room, so that it takes half of it."""
    full = fullness(draft, context_tokens) if context_tokens else 0
    return to_keep(draft, 1 / 2 / full) if full > 1 else 0


def to_keep(draft: Draft, share: float) -> int:
    """Cuts a chat to a share of its size, at the start of a turn and never past that of the last one."""
    from_here = list(accumulate(reversed(_sizes(draft.items))))[::-1]
    starts = [at for at, item in enumerate(draft.items) if item.role == "user"]
    first = next((at for at in starts if from_here[at] <= share * from_here[0]), starts[-1] if starts else 0)
    return draft.items[first].place if first else 0
