// Shows the chat that the address names, with its write box.

import { go, here, linkTo } from "./address.js";
import { post, serial } from "./api.js";
import { Chat } from "./chat.js";
import { $ } from "./dom.js";
import { draftOf, isSending, sendDraft, setDraft } from "./drafts.js";
import { drawLive, drawMessages } from "./messages.js";

const NEAR_END = 60; // pixels
const MOST_SHOWN = 500; // messages, while the view follows the chat's end
const scroller = $("scroller");
let chat = new Chat(""); // each answer goes to the Chat that asked for it, and only this one is drawn
let isEmptyWorkspace = false;

const isAtEnd = (height = scroller.clientHeight) => scroller.scrollHeight - scroller.scrollTop - height < NEAR_END;
const toEnd = () => (scroller.scrollTop = scroller.scrollHeight);

export const reloadConversation = serial(async () => {
  const asked = chat;
  if (!asked.name) return;
  if (asked.messages.length > MOST_SHOWN && isAtEnd() && !asked.view.has_later && !asked.sought) asked.wish("end");
  const jump = await asked.reload();
  if (asked === chat) draw(jump);
});

export function openConversation() {
  const { chat: name = "", message, q } = here();
  const sought = /^\d{1,15}$/.test(message) ? Number(message) : undefined;
  if (name === chat.name && sought === chat.sought) return;
  chat = new Chat(name, sought, q);
  draw();
  reloadConversation();
}

export function showWelcome(isEmpty) {
  isEmptyWorkspace = isEmpty;
  draw();
}

export const focusConversation = () => scroller.focus({ preventScroll: true });
export const focusBox = () => (chat.client ? focusConversation() : $("text").focus());
export const stop = () => chat.view?.live && act(chat, post("stop", { chat: chat.name }));

function draw(jump) {
  const { name, view, client, messages, problem } = chat;
  document.title = name ? `${name} · clawmini` : "clawmini";
  $("title").textContent = name;
  $("other-branch").hidden = !view?.is_replaced;
  $("current-branch").href = linkTo(name);
  $("composer").hidden = !name || client;
  $("held").hidden = !(client && messages.length);
  $("held").textContent = `This chat goes on in ${client}.`;
  $("stop").hidden = !view?.live;
  $("problem").hidden = !problem;
  $("problem").textContent = problem;
  if ($("text").value !== draftOf(name)) $("text").value = draftOf(name);

  keepingPlace(jump, () => {
    const isEmpty = view && !messages.length && !view.live;
    $("welcome").hidden = !(isEmpty && isEmptyWorkspace);
    $("empty").hidden = !isEmpty || isEmptyWorkspace;
    $("empty").textContent = client ? "There are no messages in a chat of this name." : "Each message that you write reaches the model with its own time.";
    $("earlier").hidden = !view?.has_earlier;
    $("later").hidden = !view?.has_later;
    drawMessages($("messages"), chat, () => act(chat, post("retry", { chat: chat.name })));
    drawLive($("live"), !view?.has_later && view?.live);
  });
}

// Makes a change, and then jumps, or follows the end, or keeps what is being read where it was.
function keepingPlace(jump, change) {
  const follows = isAtEnd() && $("later").hidden;
  const anchor = [...$("messages").querySelectorAll(":scope > article")].find((node) => node.offsetTop + node.offsetHeight > scroller.scrollTop);
  const offset = anchor?.offsetTop - scroller.scrollTop;
  change();
  const found = jump === "sought" && $(`message-${chat.sought}`);
  if (found) {
    const word = found.querySelector("mark");
    (word ?? found).scrollIntoView({ block: word || found.offsetHeight < scroller.clientHeight ? "center" : "start" });
  } else if (jump === "start") scroller.scrollTop = 0;
  else if (jump !== "stay" && (jump || follows)) toEnd();
  else if (anchor?.isConnected && anchor.offsetTop - scroller.scrollTop !== offset) scroller.scrollTop = anchor.offsetTop - offset;
}

async function act(target, request) {
  target.problem = null;
  draw();
  await request.catch((error) => (target.problem = error.message));
  draw();
  reloadConversation();
}

function wish(name) {
  if (name === "end" && chat.sought && !chat.view?.is_replaced) return go({ message: null });
  chat.wish(name);
  reloadConversation();
}

function send(event) {
  event.preventDefault();
  const { name } = chat;
  if (!draftOf(name).trim() || isSending(name)) return;
  wish("end");
  act(chat, sendDraft(name, (text) => post("submit", { chat: name, text })));
}

for (const name of ["start", "end", "earlier", "later"]) $(name).addEventListener("click", () => wish(name));
$("stop").addEventListener("click", () => (stop(), focusBox()));
$("composer").addEventListener("submit", send);
$("text").addEventListener("input", () => setDraft(chat.name, $("text").value));
$("text").addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event));
addEventListener("storage", () => draw()); // another tab has changed a draft
addEventListener("sendended", reloadConversation); // its messages show whether another tab's text arrived
scroller.addEventListener("keydown", (event) => {
  if (event.target !== scroller || !["Home", "End"].includes(event.key)) return;
  event.preventDefault();
  wish(event.key === "Home" ? "start" : "end");
});

// A tall draft, the chart or a keyboard takes room from the conversation, whose end must stay in view.
let height = 0;
new ResizeObserver(() => {
  if (height ? isAtEnd(height) : !chat.sought) toEnd();
  height = scroller.clientHeight;
}).observe(scroller);
