// What is typed in each chat, kept in the browser until the daemon has it.
//
// Text that is being sent stays at the draft's start. If the daemon's answer is lost, to a reload or a
// crash, the chat's messages show later whether it arrived.

const PREFIX = "draft:";
const sending = new Set(); // the chats whose text is on its way from this tab

const read = (chat) => JSON.parse(localStorage.getItem(PREFIX + chat)) ?? { text: "" };

function write(chat, draft) {
  if (draft.text) localStorage.setItem(PREFIX + chat, JSON.stringify(draft));
  else localStorage.removeItem(PREFIX + chat);
}

const onItsWay = (chat) => (sending.has(chat) ? (read(chat).sent?.text ?? "") : "");

function dropSent(chat) {
  const { text, sent } = read(chat);
  write(chat, { text: sent && text.startsWith(sent.text) ? text.slice(sent.text.length) : text });
}

export const chatsWithDrafts = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
export const draftOf = (chat) => read(chat).text.slice(onItsWay(chat).length);
export const isSending = (chat) => sending.has(chat);
export const setDraft = (chat, text) => write(chat, { ...read(chat), text: onItsWay(chat) + text });

// Hands the draft to `deliver`. `after` is the id of the newest message that is stored.
export async function sendDraft(chat, after, deliver) {
  const text = draftOf(chat);
  write(chat, { text, sent: { text, after } });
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
