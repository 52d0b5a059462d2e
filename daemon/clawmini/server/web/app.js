// The open chat, the box to write in, and keeping both up to date.

import { get, send } from "./api.js";
import { drawChart } from "./chart.js";
import { $, element, linkTo } from "./dom.js";
import { drawMessages, drawText } from "./messages.js";
import { drawSidebar } from "./sidebar.js";

let view = { chat: null, messages: [] };
let sending = null; // while a reply streams: its chat, and how to stop it

const toEnd = () => ($("scroller").scrollTop = $("scroller").scrollHeight);

function stayingAtEnd(change) {
  const { scrollTop, clientHeight, scrollHeight } = $("scroller");
  change();
  if (scrollHeight - scrollTop - clientHeight < 80) toEnd();
}

function draw() {
  drawMessages($("messages"), view.messages);
  if (!view.messages.length && !$("live").children.length) {
    $("messages").append(element("p", { class: "empty" }, "Each message that you write reaches the model with its own time."));
  }
  $("earlier").hidden = !view.more;
}

async function open() {
  const place = new URLSearchParams(location.hash.slice(1));
  const chat = place.get("chat") ?? (await get("chats", { limit: 1 }))[0]?.name ?? "default";
  const sought = Number(place.get("message"));
  const opened = (view = { chat, messages: [], loading: true });
  const held = chat.includes("/");
  document.title = `${chat} · clawmini`;
  document.body.classList.remove("listing");
  $("title").textContent = chat;
  $("composer").hidden = held;
  $("held").hidden = !held;
  $("held").textContent = `This chat goes on in ${chat.split("/")[0]}.`;
  $("live").replaceChildren();
  Object.assign(opened, await get("messages", { chat, before: sought ? sought + 1 : null }));
  await catchUp(opened);
  opened.loading = false;
  if (opened !== view) return;
  draw();
  const found = $(`message-${sought}`);
  found?.classList.add("found");
  found?.setAttribute("open", "");
  found ? found.scrollIntoView({ block: "center" }) : toEnd();
  await Promise.all([drawSidebar(chat), updateChart()]);
}

// Adds what came after the messages that are shown. Far behind, it leaves the rest for a click.
async function catchUp(opened) {
  const after = opened.messages.at(-1)?.id ?? 0;
  const { messages, more } = await get("messages", { chat: opened.chat, after });
  if (after === (opened.messages.at(-1)?.id ?? 0)) opened.messages.push(...messages);
  $("later").hidden = !more;
}

async function update() {
  const opened = view;
  if (!opened.loading && sending?.chat !== opened.chat && $("later").hidden) {
    // A heartbeat is known to be quiet only once it is answered, so it is read again.
    const last = opened.messages.at(-1);
    if (last?.kind === "job") opened.messages.pop();
    await catchUp(opened);
    if (opened === view) stayingAtEnd(draw);
  }
  await Promise.all([drawSidebar(), updateChart()]);
}

async function updateChart() {
  if (!$("chart").hidden) drawChart($("chart"), await get("calls", { chat: view.chat }));
}

async function submit(event) {
  event.preventDefault();
  if (sending) return sending.stop.abort();
  const text = $("text").value;
  if (!text.trim()) return;
  const opened = view;
  const [question, reply] = [drawText("user", text), drawText("assistant waiting", "")];
  const tell = (kind, words) => opened === view && stayingAtEnd(() => $("live").append(element("p", { class: kind }, words)));
  sending = { chat: opened.chat, stop: new AbortController() };
  $("text").value = "";
  $("send").textContent = "Stop";
  $("live").replaceChildren(question, reply);
  draw();
  toEnd();
  try {
    for await (const event of send(opened.chat, text, sending.stop.signal)) {
      if (event.text) stayingAtEnd(() => reply.firstChild.append(event.text));
      else if (!event.notice.startsWith("tool:")) tell("notice", event.notice);
    }
  } catch (error) {
    if (error.name !== "AbortError") tell("error", error.message);
  }
  const known = opened.messages.length;
  await catchUp(opened).catch(() => {});
  if (opened.messages.length === known && !$("text").value) $("text").value = text; // it was not stored
  sending = null;
  $("send").textContent = "Send";
  stayingAtEnd(() => [question.remove(), reply.remove(), draw()]);
  await update();
}

function notify({ id, chat, text }) {
  if (globalThis.Notification?.permission !== "granted") return;
  new Notification(chat, { body: text, tag: `clawmini-${id}` }).onclick = () => {
    focus();
    location.hash = linkTo(chat);
  };
}

function showBanner(text) {
  $("banner").hidden = !text;
  if ($("banner").textContent !== text) $("banner").textContent = text;
}

async function followNews() {
  for (let after = null; ; await new Promise((resume) => setTimeout(resume, 200))) {
    try {
      const news = await get("news", { after });
      showBanner(news.error && `${news.error}. The last good settings stay in force.`);
      $("model").textContent = news.model;
      news.answers.forEach(notify);
      if (news.newest !== after) await (after === null ? open() : update());
      after = news.newest;
    } catch {
      showBanner("The daemon does not answer. Start it with: clawmini up");
      await new Promise((resume) => setTimeout(resume, 2000));
    }
  }
}

const actions = {
  async earlier() {
    const opened = view;
    const fromEnd = $("scroller").scrollHeight - $("scroller").scrollTop;
    const before = opened.messages[0].id;
    const { messages, more } = await get("messages", { chat: opened.chat, before });
    if (opened !== view || before !== opened.messages[0].id) return;
    Object.assign(opened, { messages: [...messages, ...opened.messages], more });
    draw();
    $("scroller").scrollTop = $("scroller").scrollHeight - fromEnd;
  },
  async later() {
    await catchUp(view);
    draw();
  },
  async new() {
    location.hash = linkTo((await get("new")).name);
    document.body.classList.remove("listing");
    $("composer").hidden = false;
    $("text").focus();
  },
  back: () => document.body.classList.add("listing"),
  chats: (event) => event.target.closest("a") && document.body.classList.remove("listing"),
  async notify() {
    $("notify").hidden = (await Notification.requestPermission()) !== "default";
  },
  theme() {
    const now = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    document.documentElement.dataset.theme = localStorage.theme = now === "dark" ? "light" : "dark";
  },
  "show-chart"() {
    $("chart").hidden = !$("chart").hidden;
    $("show-chart").ariaExpanded = !$("chart").hidden;
    return updateChart();
  },
};

for (const [id, action] of Object.entries(actions)) $(id).addEventListener("click", action);
$("composer").addEventListener("submit", submit);
$("text").addEventListener("keydown", (event) => {
  if (event.key === "Escape") sending?.stop.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!sending) $("composer").requestSubmit();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea")) return;
  event.preventDefault();
  actions.back();
  $("search").focus();
});
addEventListener("hashchange", open);
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
$("notify").hidden = globalThis.Notification?.permission !== "default";
followNews();
