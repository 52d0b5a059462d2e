// Addresses are relative, so each carries the token that the page was opened with.

async function checked(response) {
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

export async function get(name, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return (await checked(await fetch(`-/${name}?${new URLSearchParams(given)}`))).json();
}

// Yields each {text} and {notice} of the reply.
export async function* send(chat, text, signal) {
  const response = await checked(await fetch("-/send", { method: "POST", body: JSON.stringify({ chat, text }), signal }));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line))) {
      if ("done" in event) return;
      if (event.error) throw new Error(event.error);
      yield event;
    }
  }
  throw new Error("the daemon stopped before it had answered");
}
