// The list of chats, or of hits while there is a search.

import { go, here, linkTo } from "./address.js";
import { get, serial } from "./api.js";
import { $, element, mark, reconcile } from "./dom.js";
import { chatsWithDrafts, draftOf } from "./drafts.js";

const PAGE = 50;
const FILTERS = { client: "All clients", project: "All projects" };
let list = {}; // {query, limit}, and once they have come, its `rows` and whether there are `more`
let choices = { client: [], project: [] };

export const reloadSidebar = serial(async () => {
  const asked = list;
  const { query, limit } = asked;
  const [found, filters] = await Promise.all([get(query.search ? "messages" : "chats", { ...query, limit }), get("filters")]);
  Object.assign(asked, found);
  choices = filters;
  draw();
});

export function openSidebar() {
  const { q = "", client, project } = here();
  if ($("search").value !== q) $("search").value = q;
  const query = { search: q.trim(), client, project };
  if (JSON.stringify(query) !== JSON.stringify(list.query)) {
    list = { query, limit: PAGE };
    $("list").scrollTop = 0;
    reloadSidebar();
  }
  draw();
}

function draw() {
  for (const [name, everything] of Object.entries(FILTERS)) drawFilter(name, everything);
  $("chats").ariaBusy = !list.rows;
  if (!list.rows) return;
  const { chat, message } = here();
  const isFiltered = Object.values(list.query).some(Boolean);
  const unlisted = isFiltered ? [] : chatsWithDrafts().filter((name) => !list.rows.some((row) => row.chat === name));
  const rows = [...unlisted.map((name) => ({ chat: name, when: "draft", text: draftOf(name).slice(0, 200) })), ...list.rows];
  const nothing = { key: "", state: isFiltered, draw: () => element("li", {}, element("p", {}, isFiltered ? "Nothing found" : "No chats yet")) };
  const nodes = reconcile($("chats"), rows.length ? rows.map((row) => ({ key: row.message ?? row.chat, state: row, draw: () => drawRow(row) })) : [nothing]);
  rows.forEach((row, at) => {
    const isCurrent = row.message ? row.message === Number(message) : row.chat === chat;
    Object.assign(nodes[at].firstChild, { href: linkTo(row.chat, row.message), ariaCurrent: isCurrent });
  });
  $("more").hidden = !list.more;
}

function drawRow({ chat, message, when, text, words, replaced }) {
  const time = element("time", {}, replaced ? `replaced · ${when}` : when);
  return element("li", {}, element("a", message ? { class: "hit" } : {}, element("b", {}, chat), time, mark(element("span", {}, text), words)));
}

function drawFilter(name, everything) {
  const chosen = list.query[name] ?? "";
  const values = [...new Set(["", ...choices[name], chosen])];
  reconcile($(name), values.map((value) => ({ key: value, draw: () => element("option", { value }, value || everything) })));
  $(name).value = chosen;
  $(name).hidden = !chosen && choices[name].length < (name === "client" ? 2 : 1);
}

for (const name of Object.keys(FILTERS)) $(name).addEventListener("change", () => go({ [name]: $(name).value }));
$("search").addEventListener("input", () => go({ q: $("search").value }, { replace: true }));
$("more").addEventListener("click", () => {
  list.limit += PAGE;
  reloadSidebar();
});
