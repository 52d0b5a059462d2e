"""A provider whose reply names the request's last mark and counts its stamps.

It answers at once, unless the word after the mark tells it to think first.
"""

import asyncio
import json
import re
import sys
import time

import uvloop

from tests.support.replies import BY_PATH, say

EVENTS = 200
THINK = "think"
THINKING_SECONDS = 0.02
_BLANK = "@" * 24
_WORDS = [f" w{number}" for number in range(EVENTS - 1)]
REST = "".join(_WORDS)  # of a streamed reply


def expected(mark, stamps):
    return f"to {mark} with {stamps:06}".ljust(len(_BLANK))


def _template(render, stream):
    reply = say(_BLANK, *_WORDS * stream, id="#" * 12)
    if not stream:
        body = json.dumps(render(reply, False)).encode()
        return b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*render(reply, True), b""])
    return b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks


TEMPLATES = {
    (path.encode(), stream): b"HTTP/1.1 200 OK\r\n" + _template(render, stream)
    for path, render in BY_PATH.items()
    for stream in (False, True)
}


async def serve(reader, writer):
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
            received, at = time.perf_counter(), body.rfind(b"mark-")
            mark = body[at + 5 : at + 13]
            thinks = body.startswith(THINK.encode(), at + 14)
            stream = bool(re.search(rb'"stream": ?true', body if thinks else body[:300]))
            answer = TEMPLATES[head.split()[1].rpartition(b"/")[2], stream]
            answer = answer.replace(_BLANK.encode(), expected(mark.decode(), body.count(b" UTC] ")).encode())
            answer = answer.replace(b"#" * 12, mark.rjust(12, b"0"))
            if thinks:  # such requests come one at a time
                time.sleep(max(0, received + THINKING_SECONDS - time.perf_counter()))
                if stream:  # the first word comes by itself
                    first = answer.index(b"\n\n\r\n", answer.index(b" with ")) + 4
                    writer.write(answer[:first])
                    await asyncio.sleep(0.005)
                    answer = answer[first:]
            if b"X-Hold" in head:  # half now, and half after that many seconds
                writer.write(answer[: len(answer) // 2])
                await asyncio.sleep(int(re.search(rb"X-Hold: (\d+)", head)[1]))
                answer = answer[len(answer) // 2 :]
            writer.write(answer)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]), limit=2**27, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
