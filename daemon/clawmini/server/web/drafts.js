// What is typed in each chat, kept in the browser until the daemon has it.
//
// Text that is being sent stays at the draft's start. If the daemon's answer is lost, to a reload or a
// crash, the chat's messages show later whether it arrived.

const PREFIX = "draft:";
const sending = new Set(); // the chats whose text is on its way from this tab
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
const onItsWay = (chat) => (sending.has(chat) ? (read(chat).sent?.text ?? "") : "");

function dropSent(chat) {
  const { text, sent } = read(chat);
  write(chat, { text: sent && text.startsWith(sent.text) ? text.slice(sent.text.length) : text });
}

export const chatsWithDrafts = () => [...new Set([...unsaved.keys(), ...saved()])];
export const noteNewest = (id) => (newest = id);
export const draftOf = (chat) => read(chat).text.slice(onItsWay(chat).length);
export const isSending = (chat) => sending.has(chat);
export const setDraft = (chat, text) => write(chat, { ...read(chat), text: onItsWay(chat) + text });

// Hands the draft to `deliver`.
export async function sendDraft(chat, deliver) {
  const text = draftOf(chat);
  write(chat, { text, sent: { text, after: newest } });
  sending.add(chat);
  try {
    await deliver(text);
    dropSent(chat);
  } finally {
    sending.delete(chat);
  }
}

// Takes text out of the draft if the chat turns out to have it.
export function settleDraft(chat, messages, waiting) {
  const { sent } = read(chat);
  if (!sent || sending.has(chat)) return;
  const isStored = messages.some(({ id, body }) => id > sent.after && body.role === "user" && body.text === sent.text);
  if (isStored || waiting.includes(sent.text)) dropSent(chat);
}

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
