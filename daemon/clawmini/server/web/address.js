// The address holds where you are: `chat`, and `message` in it; the search `q`, `client` and `project`;
// `chart`; and `list`, for the list of chats on a narrow screen.

import { encode } from "./api.js";

export const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const link = (changes) => `#${encode({ ...here(), ...changes })}`;
export const linkTo = (chat, message) => link({ chat, message, list: null });

export function go(changes, { replace = false } = {}) {
  const address = link(changes);
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new Event("hashchange"));
}
