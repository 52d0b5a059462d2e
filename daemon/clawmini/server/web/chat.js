// One chat's state: the stretch of its messages that is shown, and what is going on in it.

import { NO_DAEMON, get } from "./api.js";
import { settleDraft } from "./drafts.js";

const PAGE = 50;
const MOST_AT_ONCE = 200;

export class Chat {
  view = null; // the daemon's last answer, with every message's body
  problem = null; // why the last thing that the user did here failed
  #wish; // what the next reload is to bring, beyond what is shown

  // `sought` is a message to show in place of the end, and `find` the search that led to it.
  constructor(name, sought, find) {
    Object.assign(this, { name, sought, find });
    this.#wish = sought ? { first: sought, last: sought, earlier: PAGE / 2, later: PAGE / 2, jump: "sought" } : { jump: "end" };
  }

  get messages() {
    return this.view?.messages ?? [];
  }

  // A client's chat has that client's name and a slash in front.
  get client() {
    return this.name.includes("/") ? this.name.split("/")[0] : null;
  }

  wish(name) {
    this.#wish = {
      start: { first: 0, last: 0, later: PAGE, jump: "start" },
      end: { jump: "end" },
      earlier: { ...this.#shown(), earlier: PAGE },
      later: { ...this.#shown(), later: PAGE, jump: "stay" },
    }[name];
  }

  // Reads the chat anew. Returns where the view should jump to, if anywhere.
  async reload() {
    const wish = this.#wish;
    const { jump, ...stretch } = wish ?? this.#shown();
    const query = { chat: this.name, message: this.sought, find: this.find, ...stretch };
    const bodies = new Map(this.messages.map(({ id, body }) => [id, body]));
    let view = await get("messages", { ...query, known_first: this.messages[0]?.id, known_last: this.messages.at(-1)?.id });
    for (const message of view.messages) message.body ??= bodies.get(message.id);
    if (view.messages.some(({ body }) => !body)) view = await get("messages", query); // another branch
    if (this.view?.id && view.id !== this.view.id) {
      // It was deleted, and its name may be another chat's now.
      this.view = null;
      this.wish("end");
      return this.reload();
    }
    if (wish === this.#wish) this.#wish = null;
    this.view = view;
    if (this.problem === NO_DAEMON) this.problem = null;
    settleDraft(this.name, view.messages, view.live?.waiting ?? []);
    return jump;
  }

  // The stretch that is shown. One that reaches the chat's end grows with it.
  #shown() {
    return { first: this.messages[0]?.id, last: this.messages.at(-1)?.id, later: this.view?.has_later ? 0 : MOST_AT_ONCE };
  }
}
