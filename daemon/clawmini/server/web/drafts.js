// What is typed in each chat, kept in the browser until the daemon has it.
//
// Text that is being sent stays at the draft's start, and no tab shows it while its sender holds a lock.
// If the daemon's answer is lost, to a reload or a crash, the chat's messages show later whether it arrived.

import { get } from "./api.js";

const PREFIX = "draft:";
const inFlight = new Map(); // whether each send that this tab knows of, by its id, is still under way
const unsaved = new Map(); // the drafts that the browser's storage has no room for
let newest; // the id of the newest stored message, once the daemon has told it

const read = (chat) => unsaved.get(chat) ?? JSON.parse(localStorage.getItem(PREFIX + chat)) ?? { text: "" };

function write(chat, draft) {
  unsaved.delete(chat);
  if (!draft.text) return localStorage.removeItem(PREFIX + chat);
  try {
    localStorage.setItem(PREFIX + chat, JSON.stringify(draft));
  } catch {
    localStorage.removeItem(PREFIX + chat);
    unsaved.set(chat, draft);
  }
}

const saved = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
const onItsWay = (chat) => (isSending(chat) ? read(chat).sent.text : "");

function dropSent(chat) {
  const { text, sent } = read(chat);
  write(chat, { text: sent && text.startsWith(sent.text) ? text.slice(sent.text.length) : text });
}

export const chatsWithDrafts = () => [...new Set([...unsaved.keys(), ...saved()])];
export const noteNewest = (id) => (newest = id);
export const draftOf = (chat) => read(chat).text.slice(onItsWay(chat).length);
export const setDraft = (chat, text) => write(chat, { ...read(chat), text: onItsWay(chat) + text });

export function isSending(chat) {
  const { id, isLocked } = read(chat).sent ?? {};
  if (isLocked && !inFlight.has(id)) {
    // It is another tab's, whose lock is freed when it has its answer or is closed.
    holding(id, () => {}).then(() => dispatchEvent(new Event("sendended")));
  }
  return inFlight.get(id) ?? false;
}

function holding(id, action) {
  inFlight.set(id, true);
  return navigator.locks.request(id, action).finally(() => inFlight.set(id, false));
}

// Hands the draft to `deliver`.
export function sendDraft(chat, deliver) {
  const sent = { id: crypto.randomUUID(), text: draftOf(chat), after: newest };
  const delivery = holding(sent.id, async () => {
    sent.after ??= (await get("news")).newest;
    write(chat, { ...read(chat), sent: { ...sent, isLocked: true } });
    await deliver(sent.text);
    dropSent(chat);
  });
  write(chat, { text: sent.text, sent });
  return delivery;
}

// Takes text out of the draft if the chat turns out to have it.
export function settleDraft(chat, messages, waiting) {
  const { sent } = read(chat);
  if (!sent || isSending(chat)) return;
  const isStored = messages.some(({ id, body }) => id > sent.after && body.role === "user" && body.text === sent.text);
  if (isStored || waiting.includes(sent.text)) dropSent(chat);
}

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
