// The list of chats, or of search results while there is a search.

import { get } from "./api.js";
import { $, element, linkTo } from "./dom.js";

const PAGE = 50;
let limit = PAGE;
let current;
let latest = 0;

function brief(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, today ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { month: "short", day: "numeric" });
}

function row(attributes, name, time, ...text) {
  const link = element("a", attributes, element("b", {}, name), element("time", {}, brief(time)), element("span", {}, ...text));
  return element("li", {}, link);
}

function excerpt(text, search) {
  const word = search.split(/\s+/)[0];
  const at = text.toLowerCase().indexOf(word.toLowerCase());
  if (at < 0) return [text.slice(0, 110)];
  const end = at + word.length;
  return [(at > 30 ? "…" : "") + text.slice(Math.max(0, at - 30), at), element("mark", {}, text.slice(at, end)), text.slice(end, end + 70)];
}

export async function drawSidebar(chat = current) {
  current = chat;
  const search = $("search").value.trim();
  const turn = ++latest;
  const found = search ? (await get("messages", { search })).messages.reverse() : await get("chats", { limit });
  if (turn !== latest) return;
  const rows = found.map((item) =>
    search
      ? row({ class: "hit", href: linkTo(item.chat, item.id) }, item.chat, item.at, ...excerpt(item.content, search))
      : row({ href: linkTo(item.name), "aria-current": item.name === current }, item.name, item.active_at, item.last_message.replace(/\*\*|`/g, "")),
  );
  const focused = $("chats").contains(document.activeElement) && document.activeElement.hash;
  $("chats").replaceChildren(...(rows.length ? rows : [element("li", {}, element("p", {}, search ? "Nothing found" : "No chats yet"))]));
  [...$("chats").querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
  $("more-chats").hidden = Boolean(search) || found.length < limit;
}

$("search").addEventListener("input", () => drawSidebar());
$("more-chats").addEventListener("click", () => {
  limit += PAGE;
  drawSidebar();
});
