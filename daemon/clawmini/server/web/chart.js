// A bar for each request: the input tokens that the cache served, and those that it did not.

import { element } from "./dom.js";

const number = (value) => value.toLocaleString();

export function drawChart(figure, calls) {
  const counted = calls.filter((call) => call.input_tokens);
  if (!counted.length) return figure.replaceChildren("The provider has reported no token counts for this chat.");
  const sum = (name) => counted.reduce((total, call) => total + (call[name] ?? 0), 0);
  const tallest = Math.max(...counted.map((call) => call.input_tokens));
  const share = Math.round((100 * sum("cached_tokens")) / sum("input_tokens"));
  const detail = element("div");

  const bars = counted.map((call) => {
    const cached = call.cached_tokens ?? 0;
    const uncached = call.input_tokens - cached;
    const label = [
      `${new Date(call.started_at).toLocaleString()}: ${number(cached)} cached, ${number(uncached)} not`,
      call.cache_break,
    ].filter(Boolean).join("; ");
    const describe = () => (detail.textContent = label);
    describe();
    const parts = Object.entries({ cached, uncached }).map(([name, tokens]) => {
      const part = element("div", { class: name });
      part.style.height = `${(100 * tokens) / tallest}%`;
      return part;
    });
    const attributes = { class: "bar", role: "img", tabindex: 0, "aria-label": label, mouseenter: describe, focus: describe };
    return element("div", attributes, ...parts);
  });

  const caption = element(
    "figcaption", {},
    element("span", { class: "key cached" }, "From cache"),
    element("span", { class: "key uncached" }, "Not from cache"),
    element("span", {}, `${share}% cached over ${counted.length} requests; the largest had ${number(tallest)} tokens`),
  );
  figure.replaceChildren(caption, element("div", { class: "bars" }, ...bars), detail);
}
