// Draws messages.

import { linkTo } from "./address.js";
import { get } from "./api.js";
import { element, mark, reconcile } from "./dom.js";

const KINDS = { job: "job", reminder: "reminder", chat: "from another chat", task: "task", result: "subagent" };
const MARKS = { refused: "left out of later requests", unanswered: "left out of later requests" };
const CUT = "The chat outgrew the model's context. The messages above stay stored, but are no longer sent.";
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeZone: "UTC" });

export function drawMessages(container, chat, retry) {
  const items = [];
  const folds = new Map(); // the quiet heartbeats in each fold, by its key
  let day, quiet;
  for (const message of chat.messages) {
    const { id, body, marks, versions, ending } = message;
    const date = body.local_time?.slice(0, 10);
    if (date && date !== day) {
      items.push({ key: `day ${id}`, draw: () => element("h2", { class: "day" }, DAY.format(new Date(date))) });
      [day, quiet] = [date, null];
    }
    const words = id === chat.sought ? chat.view.words : null;
    const item = { key: id, state: [marks, versions, words, body.left_out], draw: () => drawMessage(chat.name, message, words) };
    if (!marks.includes("quiet") || words) {
      items.push(item);
      quiet = null;
    } else if (quiet) {
      quiet.push({ ...item, body });
    } else {
      folds.set(`quiet ${id}`, (quiet = [{ ...item, body }]));
      items.push({ key: `quiet ${id}`, draw: () => element("details", { class: "quiet" }, element("summary"), element("div")) });
    }
    if (ending) items.push({ key: `ending ${id}`, state: ending, draw: () => drawEnding(ending, retry) });
    if (marks.includes("cut")) items.push({ key: `cut ${id}`, draw: () => element("p", { class: "notice" }, CUT) });
  }
  for (const node of reconcile(container, items).filter(({ key }) => folds.has(key))) {
    const count = folds.get(node.key).filter(({ body }) => body.role === "assistant" && !body.tool_calls.length).length;
    node.firstChild.textContent = `${count} quiet heartbeat${count === 1 ? "" : "s"}`;
    reconcile(node.lastChild, folds.get(node.key));
  }
}

// Draws the reply that is streaming, and the messages that wait for its end.
export function drawLive(container, live) {
  const reply = () => element("article", { class: "assistant streaming" }, drawText(live));
  const waiting = (text) => element("article", { class: "user waiting" }, drawText({ text }), element("div", { class: "meta" }, "waits its turn"));
  reconcile(container, !live ? [] : [
    { key: "reply", state: live.text, draw: reply },
    ...live.notices.map((text, at) => ({ key: `notice ${at}`, state: text, draw: () => element("p", { class: "notice" }, text) })),
    ...live.waiting.map((text, at) => ({ key: `waiting ${at}`, state: text, draw: () => waiting(text) })),
  ]);
}

function drawEnding({ kind, text, retry: mayRetry }, retry) {
  return element("p", { class: `${kind} ending` }, text, mayRetry && element("button", { click: retry }, "Retry"));
}

function drawText({ text, html }, words) {
  if (html == null) return mark(element("div", { class: "body text" }, text), words);
  const node = element("div", { class: "body" });
  // The daemon made this from Markdown with HTML and images off, and the page's policy forbids scripts anyway.
  node.innerHTML = html;
  mark(node, words);
  for (const link of node.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  for (const block of node.querySelectorAll("pre")) {
    const frame = element("div", { class: "code" }, copyButton(block.textContent, { "aria-label": "Copy code" }));
    block.replaceWith(frame);
    frame.prepend(block);
  }
  return node;
}

function copyButton(text, attributes) {
  async function click() {
    button.textContent = await navigator.clipboard.writeText(text).then(() => "Copied", () => "The browser refused");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
  const button = element("button", { ...attributes, click }, "Copy");
  return button;
}

function fold(title, text, words) {
  return element("details", words ? { open: "" } : {}, element("summary", {}, title), mark(element("pre", {}, text), words));
}

function drawMessage(chat, { id, body, marks, versions }, words) {
  const role = body.display_role === "user" ? "user directive" : body.role;
  const node = element("article", { id: `message-${id}`, class: `${role}${words ? " found" : ""}` });
  const isFolded = role === "tool" || role === "system";
  const add = (...children) => node.append(...children.filter(Boolean));

  add(body.thinking && fold("Thinking", body.thinking), ...body.results.map((text) => fold(`Result: ${text.slice(0, 200)}`, text)));
  if (body.is_failure) add(element("p", { class: "error text" }, body.text));
  else if (isFolded) add(fold(`${role === "tool" ? "Result" : "Log"}: ${body.text.slice(0, 200)}`, body.text, words));
  else add(body.text && drawText(body, words));
  if (body.left_out) add(element("a", { href: linkTo(chat, id) }, `Show ${body.left_out.toLocaleString()} more characters`));
  for (let index = 0; index < body.images; index++) {
    const address = `-/image?message=${id}&index=${index}`;
    add(element("a", { class: "image", href: address, target: "_blank" }, element("img", { src: address, alt: "Attached image", loading: "lazy" })));
  }
  add(...body.tool_calls.map((call) => fold(`Tool: ${call.name}`, call.arguments)));
  node.classList.toggle("only-tools", isFolded || (!body.text && body.tool_calls.length > 0));

  const others = body.attachments - body.images;
  const notes = [KINDS[body.kind], !node.children.length && others <= 0 && "empty", body.partial && "cut short", others > 0 && `${others} attached`];
  add(element(
    "div", { class: "meta" },
    body.local_time ? element("time", { title: `${body.local_time} ${body.timezone}` }, body.local_time.slice(11, 16)) : element("span", {}, "time unknown"),
    ...[...new Set([...notes, ...marks.map((name) => MARKS[name])])].filter(Boolean).map((note) => element("span", {}, note)),
    versions && drawVersions(chat, id, versions),
    role === "assistant" && body.text && copyButton(body.text, { class: "plain", "aria-label": "Copy reply" }),
    body.call && seenSwitch(node, body.call),
  ));
  return node;
}

function drawVersions(chat, id, versions) {
  const at = versions.indexOf(id);
  const step = (to, label, arrow) => versions[to] && element("a", { href: linkTo(chat, versions[to]), "aria-label": label }, arrow);
  return element("span", { class: "versions" }, step(at - 1, "Earlier version", "‹"), `version ${at + 1} of ${versions.length}`, step(at + 1, "Later version", "›"));
}

function seenSwitch(article, call) {
  const button = element("button", { class: "plain", role: "switch", "aria-checked": false, click }, "What the model saw");
  let panel;
  async function click() {
    const on = button.ariaChecked !== "true";
    button.ariaChecked = on;
    if (!on) return panel.remove();
    const shown = article.appendChild((panel = element("dl", { class: "seen", tabindex: 0 })));
    shown.append(...(await get("seen", { call }).then(drawSeen, (error) => [element("dt", {}, error.message)])));
    shown.scrollTop = shown.scrollHeight;
    shown.scrollIntoView({ block: "nearest" });
  }
  return button;
}

function drawSeen({ messages, exact, missing }) {
  const rows = messages.flatMap(({ role, pieces, json }) => {
    const text = pieces.map(([kind, piece]) => (kind === "stamp" ? element("mark", {}, piece) : piece));
    const source = role === "tools" ? fold("Definitions", JSON.stringify(JSON.parse(json).tools, null, 2)) : fold("JSON", json);
    return [element("dt", {}, role), element("dd", {}, element("div", {}, ...text), source)];
  });
  const note = (text) => rows.push(element("dt", {}, "note"), element("dd", {}, text));
  if (!exact) note("This call was imported, or recorded by an older clawmini, so each message shows as it first came.");
  if (missing) note(`The model also saw ${missing} message(s) that are not stored.`);
  return rows;
}
