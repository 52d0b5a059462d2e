"""Lets a long job on the event loop run in steps, without holding up other requests."""

import asyncio
import time

_IDLE_SECONDS = 0.0002  # a loop that has nothing else to do comes round sooner
_REST_SECONDS = 0.003


async def pause() -> None:
    """Pauses between two steps, and rests a while if there was other work.

    A request goes round the loop about ten times, and would otherwise wait for a step each time.
    """
    started = time.perf_counter()
    for _ in range(3):
        await asyncio.sleep(0)
    if time.perf_counter() - started > _IDLE_SECONDS:
        await asyncio.sleep(_REST_SECONDS)
