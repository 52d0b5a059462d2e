"""Turns what is stored into the JSON that the page draws."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING

from clawmini.chats.service import Progress
from clawmini.core.replay import Sent, replay
from clawmini.errors import ClawminiError
from clawmini.formats import FORMATS
from clawmini.formats.message import Json, Message, Part
from clawmini.formats.reply import OUT_OF_TOKENS
from clawmini.history import browse, calls, chats, messages, reminders, stats
from clawmini.history.branches import Branches
from clawmini.history.database import CUT, Connection, Record
from clawmini.history.prices import Prices
from clawmini.history.query import Query
from clawmini.stamps.strip import strip_stamp
from clawmini.times import MONTHS, iso

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_core import StateCore

PAGE_SIZE = 50
BARS = 60
_CHART_PERIOD = timedelta(days=30)  # of a chart over several chats
_LONGEST_TEXT = 200_000  # that is sent unasked
_LONGEST_MARKDOWN = 100_000  # some text takes time that grows with the square of its length
_EXCERPT = 120
# A JSON string that is a PNG, JPEG, GIF or WebP file in base64, wherever a format puts it.
_IMAGE = re.compile(
    rb'"(?:data:image\\?/\w+;base64,)?((?:iVBORw0KGgo|\\?/9j\\?/|R0lGOD|UklGR.{7}RUJQ)[^"]*)"'
)
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_UNFINISHED = {
    "cancelled": "The reply was stopped.",
    "interrupted": "The daemon stopped before the reply was complete.",
}


@dataclass
class Views:
    """Answers one request of the page. All but `db` was taken at one moment, on the event loop."""

    db: Connection
    query: Mapping[str, str]
    prices: Prices
    now: datetime  # in the workspace's zone
    newest_id: int
    progress: Progress  # of the chat that the query names

    def chats(self) -> Json:
        limit = self._number("limit") or PAGE_SIZE
        found = chats.latest(self.db, limit + 1, self._among())
        rows = [
            {
                "chat": chat["name"],
                "when": self._brief(chat["active_at"]),
                "text": re.sub(r"\*\*|`", "", strip_stamp(chat["last_message"], chat["style"])),
            }
            for chat in found[:limit]
        ]
        return {"rows": rows, "more": len(found) > limit}

    def filters(self) -> Json:
        return {"client": chats.clients(self.db), "project": chats.projects(self.db)}

    def messages(self) -> Json:
        return self._hits() if "search" in self.query else self._conversation()

    def calls(self) -> Json:
        """Returns a chart's bars, with totals over all the calls that they are a part of."""
        among, since = self._among(), iso(self.now - _CHART_PERIOD)
        if "chat" in self.query:
            among, since = [chats.find(self.db, self.query["chat"]) or 0], ""
        found = list(stats.calls(self.db, self.prices, among, since))
        counted = sorted((call for call in found if call.input_tokens), key=lambda call: call.started_at)
        end = max(0, len(counted) - (self._number("skip") or 0))
        bars = [
            {
                "chat": call.chat,
                "message": call.last_id if call.side else call.reply_id or call.last_id,
                "when": self._brief(call.started_at, with_time=True),
                "cached": call.cached_tokens or 0,
                "uncached": max(0, (call.input_tokens or 0) - (call.cached_tokens or 0)),
                "cost": call.cost,
                "miss": call.miss and call.miss._asdict(),
            }
            for call in counted[max(0, end - BARS) : end]
        ]
        return {"bars": bars, "end": end, "count": len(counted), "total": stats.total(found)}

    def seen(self) -> Json:
        sent, is_exact, missing = replay(self.db, self._number("call") or 0)
        return {"messages": list(map(_show_sent, sent)), "exact": is_exact, "missing": missing}

    def image(self) -> bytes:
        wire = messages.wire_of(self.db, self._number("message") or 0)[1]
        try:
            return base64.b64decode(_IMAGE.findall(wire)[self._number("index") or 0] + b"==")
        except (IndexError, ValueError):
            raise ClawminiError("there is no such image", 404) from None

    def _hits(self) -> Json:
        limit, query = self._number("limit") or PAGE_SIZE, Query(self.query["search"])
        with closing(browse.found(self.db, browse.Filter(among=self._among()), query)) as hits:
            found = list(islice(hits, limit + 1))
        branches, rows = Branches(self.db), []
        for hit in found[:limit]:
            text = query.excerpt(strip_stamp(hit["content"], hit["style"]), _EXCERPT)
            row = {"chat": hit["chat"], "message": hit["id"], "when": self._brief(hit["at"]), "text": text}
            rows.append(
                row | {"words": _words(query, text.strip("…")), "replaced": branches.is_replaced(hit)}
            )
        return {"rows": rows, "more": len(found) > limit}

    def _conversation(self) -> Json:
        """Returns a stretch of a chat's branch, and what is going on in the chat.

        A message never changes, so its `body` is left out if the page says that it has that.
        """
        chat_id, sought = chats.find(self.db, self.query.get("chat", "")), self._number("message")
        wanted = browse.Filter(chat_id or 0, quiet=True, through=sought, before_id=self.newest_id + 1)
        reader = browse.Reader(self.db)
        rows, has_earlier, has_later = self._stretch(reader, wanted)
        ids = [row["id"] for row in rows]
        branch = reader.branches.of(chat_id or 0, sought)
        marks, endings = messages.marks_of(self.db, ids), calls.endings(self.db, chat_id or 0, ids)
        is_own = chat_id is not None and chats.is_own(self.db, chat_id)
        known = range(self._number("known_first") or 0, (self._number("known_last") or -1) + 1)
        shown = [
            {
                "id": row["id"],
                "body": None if row["id"] in known else self._body(row, is_sought=row["id"] == sought),
                "marks": marks.get(row["id"], []),
                "versions": branch.versions.get(row["id"]),
                "ending": _ending(endings[row["id"]], is_own) if row["id"] in endings else None,
            }
            for row in rows
        ]
        if is_own and shown and not has_later:
            self._offer_retry(chat_id or 0, shown[-1])
        hit = next((row["content"] for row in rows if row["id"] == sought), "")
        return {
            "id": chat_id,
            "messages": shown,
            "has_earlier": has_earlier,
            "has_later": has_later,
            "is_replaced": sought in reader.branches.of(chat_id or 0).hidden,
            "words": _words(Query(self.query.get("find", "")), hit),
            "live": self._live(),
        }

    def _stretch(self, reader: browse.Reader, wanted: browse.Filter) -> tuple[list[Record], bool, bool]:
        """Returns the messages from `first` to `last`, with so many `earlier` and `later` ones.

        The default is the chat's end. Earlier messages fill up a stretch that is short of a page.
        """
        end = self.newest_id + 1
        first, last = (end if at is None else min(end, at) for at in map(self._number, ("first", "last")))
        later = self._number("later") or 0
        rows: list[Record] = []
        has_later, place = False, partial(reader.place, wanted.chat_id or 0)
        if first < end:
            with closing(reader.every(wanted, first)) as following:
                last_place = place(last)
                for row in following:
                    later -= place(row["id"]) > last_place
                    if has_later := later < 0:
                        break
                    rows.append(row)
        count = max(self._number("earlier") or 0, PAGE_SIZE - len(rows))
        earlier = reader.last(wanted, count + 1, first)
        return earlier[len(earlier) > count :] + rows, len(earlier) > count, has_later

    def _offer_retry(self, chat_id: int, last: Json) -> None:
        """Gives an own chat's last message the reason that its turn is unfinished, if it is."""
        progress = self.progress
        if progress.is_busy:
            last["ending"] = None  # a call that failed may be tried again
        elif messages.unanswered(self.db, chat_id):
            if failure := progress.failure.get(last["id"]):
                last["ending"] = {"kind": "error", "text": failure}
            last["ending"] = (last["ending"] or {"kind": "notice", "text": "There is no reply."}) | {
                "retry": True
            }

    def _live(self) -> Json | None:
        """Describes the turn under way, and the person's messages that wait for its end."""
        is_busy, text, notices, _ = self.progress
        if not is_busy:
            return None
        notices = [one.removesuffix("; Ctrl-C stops") for one in notices if not one.startswith("tool:")]
        waiting = [
            one.text for one in reminders.waiting(self.db) if one[:2] == ("message", self.query["chat"])
        ]
        return {"text": text, "html": _render(text), "notices": notices, "waiting": waiting}

    def _body(self, row: Record, *, is_sought: bool) -> Json:
        whole = strip_stamp(row["content"], row["style"])
        text = whole if is_sought else whole[:_LONGEST_TEXT]
        api, wire = messages.wire_of(self.db, row["id"])
        parsed = FORMATS[api].parse(wire) if api in FORMATS and wire else Message(row["role"], [])
        # Results that came in one message with text have a row of their own, except in format 1.
        before = browse.message(self.db, row["parent_id"]) if parsed.results and row["parent_id"] else None
        has_row = row["role"] == "tool" or (
            before and before["call_id"] == row["call_id"] and before["role"] != "assistant"
        )
        return (
            {name: row[name] for name in ("role", "display_role", "kind", "local_time", "timezone")}
            | {
                "text": text,
                "left_out": len(whole) - len(text),
                "html": _render_stored(text) if row["role"] == "assistant" else None,
                "partial": row["partial"],
                "is_failure": row["kind"] == "log" and bool(row["parent_id"]),  # of a reminder
                "call": row["call_id"] if row["created_at"] and row["style"] else None,
                "tool_calls": json.loads(row["tool_calls"] or "[]"),
                "results": [] if has_row else [part.text[:_LONGEST_TEXT] for part in parsed.results],
                "thinking": "\n\n".join(part.text for part in parsed.thinking if part.text)[:_LONGEST_TEXT],
                "images": sum(1 for _ in _IMAGE.finditer(wire)),
                "attachments": row["attachments"],
            }
        )

    def _among(self) -> list[int] | None:
        try:
            return chats.matching(self.db, self.query.get("client"), self.query.get("project"))
        except ClawminiError:  # its last chat was deleted
            return []

    def _brief(self, at: str, *, with_time: bool = False) -> str:
        """Writes a time in the workspace's zone, leaving out what it shares with now."""
        local = datetime.fromisoformat(at).astimezone(self.now.tzinfo)
        if local.date() == self.now.date():
            return f"{local:%H:%M}"
        day = f"{MONTHS[local.month - 1][:3]} {local.day}" + f", {local.year}" * (local.year != self.now.year)
        return f"{day}, {local:%H:%M}" if with_time else day

    def _number(self, name: str) -> int | None:
        text = self.query.get(name)
        if text is not None and not (text.isascii() and text.isdigit() and len(text) < 16):
            raise ClawminiError(f"{name} must be a number")
        return None if text is None else int(text)


def _words(query: Query, text: str) -> list[str]:
    """Returns the words of a text that a search matches, as they are written there."""
    return sorted({word for start, end in query.spans(text) for word in text[start:end].split()})


def _ending(call: Record, is_own: bool) -> Json | None:
    """Says how a call ended, unless it did so with a whole reply to the whole chat."""
    if call["outcome"] in ("running", "pending"):
        return {"kind": "notice", "text": "Waiting for the reply…"}
    if call["outcome"] in _UNFINISHED:
        return {"kind": "notice", "text": _UNFINISHED[call["outcome"]]}
    if call["outcome"] != "ok":
        how = (
            ""
            if call["status"] is None
            else "broke off"
            if call["status"] < 300
            else f"answered {call['status']}"
        )
        return {
            "kind": "error",
            "text": f"{call['provider']} {how}: {call['error']}" if how else call["error"],
        }
    if call["stop_reason"] in OUT_OF_TOKENS:
        return {"kind": "notice", "text": "The reply stopped at the model's limit of tokens."}
    if is_own and call["cache_break"] == CUT:
        return {"kind": "notice", "text": "The chat outgrew this model's context, and was cut to fit."}
    return None


def _show_sent(sent: Sent) -> Json:
    """Describes a message as the provider got it: its JSON, and its text with the stamps set apart."""
    text = "\n\n".join(filter(None, map(_spell, sent.message.parts)))
    pieces = re.split(f"({'|'.join(map(re.escape, sent.stamps))})", text) if sent.stamps else [text]
    return {
        "role": "tools" if sent.kind == "tools" else sent.message.role,
        "json": sent.json.decode(),
        "pieces": [("stamp" if at % 2 else "text", piece) for at, piece in enumerate(pieces) if piece],
    }


def _spell(part: Part) -> str:
    if part.kind == "call":
        return f"{part.name}({part.text})"
    return part.text if part.kind in ("text", "result") else f"[{part.name or part.kind}]"


def _render(text: str) -> str | None:
    if len(text) > _LONGEST_MARKDOWN:
        return None
    return str(_markdown(linkify=bool(_LINK.search(text))).render(text))  # which takes a third of the time


_render_stored = lru_cache(maxsize=2 * PAGE_SIZE)(_render)  # for going back and forth between chats


@cache
def _markdown(*, linkify: bool) -> "MarkdownIt":
    from markdown_it import MarkdownIt

    def align_by_class(state: "StateCore") -> None:
        """The page's policy forbids the `style` attribute that aligns a table's cells."""
        for token in state.tokens:
            if style := token.attrs.pop("style", None):
                token.attrs["class"] = str(style).removeprefix("text-align:")

    markdown = MarkdownIt("js-default", {"html": False, "breaks": True, "linkify": linkify}).disable("image")
    # Any other link, such as one to a file, would lead to the daemon, under the page's token.
    markdown.validateLink = lambda url: bool(_LINK.match(url))  # type: ignore[method-assign]
    markdown.core.ruler.push("align_by_class", align_by_class)
    if markdown.linkify:
        markdown.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # or main.py is a link
    return markdown
