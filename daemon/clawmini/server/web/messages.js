// Draws a conversation.

import { get } from "./api.js";
import { element } from "./dom.js";

const KINDS = { job: "job", reminder: "reminder", chat: "from another chat", task: "task", result: "subagent" };
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeZone: "UTC" });

// A node is kept while its message is, so that an update closes no fold and loses no focus.
const drawn = new WeakMap();

export function drawMessages(container, messages) {
  const nodes = [];
  let day, quiet;
  for (const message of messages) {
    if (!drawn.has(message)) drawn.set(message, { node: drawMessage(message) });
    const own = drawn.get(message);
    const date = message.local_time?.slice(0, 10);
    if (date && date !== day) {
      nodes.push((own.day ??= element("h2", { class: "day" }, DAY.format(new Date((day = date))))));
      [day, quiet] = [date, null];
    }
    if (!message.quiet) {
      nodes.push(own.node);
      quiet = null;
      continue;
    }
    if (!quiet) nodes.push((quiet = own.fold ??= element("details", { class: "quiet" }, element("summary"))));
    if (own.node.parentNode !== quiet) quiet.append(own.node);
    const count = quiet.querySelectorAll("article.assistant").length;
    quiet.firstChild.textContent = `${count} quiet heartbeat${count === 1 ? "" : "s"}`;
  }
  const wanted = new Set(nodes);
  for (const child of [...container.children]) if (!wanted.has(child)) child.remove();
  nodes.forEach((node, at) => container.children[at] === node || container.insertBefore(node, container.children[at] ?? null));
}

export function drawText(role, text) {
  return element("article", { class: role }, element("div", { class: "body text" }, text));
}

function fold(title, text) {
  return element("details", {}, element("summary", {}, title), element("pre", {}, text));
}

function drawMessage(message) {
  const directive = message.display_role === "user";
  const node = drawBody(message, directive ? "user directive" : message.role);
  node.id = `message-${message.id}`;
  return node;
}

function drawBody(message, role) {
  const text = message.content + (message.left_out ? `\n… ${message.left_out} more characters` : "");
  if (message.kind === "log" && message.parent_id) return element("p", { class: "error text" }, text); // a failed reminder
  if (role === "tool" || role === "system") {
    return fold(`${role === "tool" ? "Result" : "Log"}: ${text.slice(0, 200)}`, text);
  }
  const article = drawText(role, text);
  if (message.html != null) {
    // The daemon made this from Markdown with HTML and images off, and the page's policy forbids both anyway.
    article.firstChild.className = "body";
    article.firstChild.innerHTML = message.html;
    for (const link of article.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  }
  article.classList.toggle("only-tools", !text && message.tool_calls.length > 0);
  if (!text) article.firstChild.textContent = message.attachments ? "(attachment)" : "";
  for (const call of message.tool_calls) article.append(fold(`Tool: ${call.name}`, call.arguments));
  const time = element("time", { title: `${message.local_time} ${message.timezone}` }, message.local_time?.slice(11, 16));
  const notes = [KINDS[message.kind], message.partial && "cut short", message.attachments && `${message.attachments} attached`];
  const meta = element("div", { class: "meta" }, message.local_time ? time : element("span", {}, "time unknown"));
  meta.append(...notes.filter(Boolean).map((note) => element("span", {}, note)));
  if (message.created_at && message.style && message.call_id) meta.append(seenSwitch(article, message.call_id));
  article.append(meta);
  return article;
}

function seenSwitch(article, call) {
  const button = element("button", { class: "plain", role: "switch", "aria-checked": false, click }, "What the model saw");
  let panel;
  async function click() {
    const on = button.ariaChecked !== "true";
    button.ariaChecked = on;
    if (!on) return panel.remove();
    article.append((panel = element("dl", { class: "seen", tabindex: 0 })));
    const shown = panel;
    const { messages, exact } = await get("seen", { call });
    if (!exact) shown.append(element("dt", {}, "This call was imported, or recorded by an older clawmini: each message shows as it first came"));
    for (const { role, pieces, json } of messages) {
      const parts = pieces.map(([kind, text]) => (kind === "stamp" ? element("mark", {}, text) : text));
      if (role === "tools") parts.push(fold("Definitions", JSON.stringify(JSON.parse(json).tools, null, 2)));
      shown.append(element("dt", {}, role), element("dd", {}, ...parts));
    }
    shown.scrollTop = shown.scrollHeight;
    shown.scrollIntoView({ block: "nearest" });
  }
  return button;
}
