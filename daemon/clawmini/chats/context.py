"""Keeps a long chat within the model's context.

Dropping a turn at each request would change the start of every request, and lose the cache each time.
So the oldest turns go in one large step, and the requests after it only grow again.
"""

from itertools import accumulate

from clawmini.chats.assembly import Item, Setup

_FULL = 0.85  # of the context; the rest is for the reply
_BYTES_A_TOKEN = 3.5
_TOKENS_A_MESSAGE = 15  # its stamp and its role


def _tokens(item: Item) -> float:
    text = sum(len(part.text.encode(errors="replace")) for part in item.message.parts)
    return text / _BYTES_A_TOKEN + _TOKENS_A_MESSAGE


def to_fit(items: list[Item], setup: Setup, context_tokens: int | None) -> int:
    """Says how many of the oldest items to leave out. The provider's last count corrects the estimate."""
    if context_tokens is None:
        return 0
    sizes = list(map(_tokens, items))
    fixed = len(setup.build([]).body) / _BYTES_A_TOKEN
    scale = 1.0
    for before, item in reversed(list(enumerate(items))):
        if item.record["input_tokens"] and item.record["length"] == before:
            scale = max(0.5, item.record["input_tokens"] / (fixed + sum(sizes[:before])))
            break
    room = _FULL * context_tokens / scale - fixed
    return _leave_out(items, keep=room / 2) if sum(sizes) > room else 0


def to_halve(items: list[Item]) -> int:
    """Says how many items to leave out when the provider finds a request too long."""
    return _leave_out(items, keep=sum(map(_tokens, items)) / 2)


def _leave_out(items: list[Item], keep: float) -> int:
    """Counts the items up to the start of a turn, and never past that of the last one."""
    from_here = list(accumulate(map(_tokens, reversed(items))))[::-1]
    starts = [at for at, item in enumerate(items) if item.message.role == "user"]
    return next((at for at in starts if from_here[at] <= keep), starts[-1] if starts else 0)
