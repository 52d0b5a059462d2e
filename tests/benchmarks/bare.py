"""A yardstick: the least that a durable gateway on aiohttp and SQLite does. It reads and stamps nothing."""

import asyncio
import sqlite3
import sys

import aiohttp
import uvloop
from aiohttp import web


async def main(port, provider, path):
    db, session = sqlite3.connect(path, isolation_level=None), aiohttp.ClientSession()
    db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS messages (text)")

    def store(text, synchronous):
        db.execute(f"PRAGMA synchronous = {synchronous}")
        db.execute("INSERT INTO messages VALUES (?)", (text,))

    async def relay(request):
        body = await request.content.read()
        store(body[-800:], "NORMAL")
        async with session.post(provider + request.path.removeprefix("/v1"), data=body) as answer:
            reply = await answer.read()
        store(reply[:800], "FULL")
        return web.Response(body=reply)

    server = web.Server(relay, access_log=None)
    await (await asyncio.get_running_loop().create_server(server, "127.0.0.1", int(port))).serve_forever()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
