// Talks to the daemon. Addresses are relative, so each carries the token that the page was opened with.

export const NO_DAEMON = "The daemon does not answer. Start it with: clawmini up";

async function call(address, options) {
  let response, answer;
  try {
    response = await fetch(address, options);
    answer = await response.json();
  } catch {
    throw new Error(NO_DAEMON);
  }
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

export const encode = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
export const get = (name, query = {}) => call(`-/${name}?${encode(query)}`);
export const post = (name, body) => call(`-/${name}`, { method: "POST", body: JSON.stringify(body) });
export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

// Wraps a reload so that one runs at a time, and any number of requests meanwhile make one more.
// A reload that fails is tried again until it works.
export function serial(reload) {
  let isRunning = false, isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    for (isRunning = true; isWanted; ) {
      isWanted = false;
      try {
        await reload();
      } catch (error) {
        if (error.constructor !== Error) reportError(error); // a fault of the page's own
        dispatchEvent(new CustomEvent("trouble", { detail: error.message }));
        await pause(1000);
        isWanted = true;
      }
    }
    isRunning = false;
  };
}
