// A bar for each request: the input tokens that the cache served, and those that it did not.

import { go, here, link, linkTo } from "./address.js";
import { get, pause, serial } from "./api.js";
import { $, element, reconcile } from "./dom.js";

const BARS = 60;
let chart = {}; // {query, skip}, and once it has come, its `data`

const number = (value) => value.toLocaleString();
const dollars = (value) => `$${value.toFixed(value < 1 ? 4 : 2)}`;

export const reloadChart = serial(async () => {
  const asked = chart;
  if (!asked.query) return;
  const started = performance.now();
  asked.data = await get("calls", { ...asked.query, skip: asked.skip });
  draw();
  await pause(3 * (performance.now() - started)); // a chart of many requests must not keep the daemon busy
});

export function openChart() {
  const { chart: scope, chat, client, project } = here();
  const query = scope && chat ? (scope === "all" ? { client, project } : { chat }) : undefined;
  if (JSON.stringify(query) !== JSON.stringify(chart.query)) {
    chart = { query, skip: 0 };
    reloadChart();
  }
  draw();
}

function draw() {
  $("chart").hidden = !chart.query;
  $("show-chart").ariaExpanded = Boolean(chart.query);
  const { data } = chart;
  const parts = !data ? [] : data.count ? [drawCaption, drawBars, drawRange, drawMisses] : [drawCaption];
  reconcile($("chart"), parts.map((part) => ({ key: part.name, state: [data, here()], draw: () => part(data) })));
}

function drawCaption({ total, count }) {
  const cost = total.cost == null ? "no known price" : `${dollars(total.cost)}${total.unpriced ? " and more" : ""} at list prices`;
  const summary = `${number(total.requests)} request${total.requests === 1 ? "" : "s"}, ${Math.round(100 * total.cached_share)}% cached, ${cost}`;
  const scope = (name, label) => element("a", { href: link({ chart: name }), "aria-current": here().chart === name }, label);
  return element("figcaption", {}, scope("chat", "This chat"), scope("all", "Listed chats, 30 days"), element("span", {}, count ? summary : "No token counts were reported"));
}

function drawBars({ bars }) {
  const tallest = Math.max(...bars.map((bar) => bar.cached + bar.uncached));
  return element("div", { class: "bars" }, ...bars.map((bar) => {
    const label = [`${bar.when}: ${number(bar.cached)} cached, ${number(bar.uncached)} not`, bar.cost != null && dollars(bar.cost), bar.miss?.reason].filter(Boolean).join("; ");
    const parts = ["cached", "uncached"].map((name) => {
      const part = element("div", { class: name });
      part.style.height = `${(100 * bar[name]) / tallest}%`;
      return part;
    });
    return element("a", { class: bar.miss ? "bar miss" : "bar", href: linkTo(bar.chat, bar.message), "aria-label": label, title: label }, ...parts);
  }));
}

function drawRange({ bars, end, count }) {
  const step = (label, by) => element("button", { class: "plain", click: () => ((chart.skip = Math.max(0, chart.skip + by)), reloadChart()) }, label);
  return element(
    "div", { class: "row" },
    element("span", { class: "key cached" }, "From cache"),
    element("span", { class: "key uncached" }, "Not from cache"),
    bars.length < count && element("span", {}, `Requests ${number(end - bars.length + 1)} to ${number(end)} of ${number(count)}`),
    end > bars.length && step("Earlier requests", BARS),
    end < count && step("Later requests", -BARS),
  );
}

function drawMisses({ bars }) {
  return element("ul", { "aria-label": "Cache misses" }, ...bars.filter((bar) => bar.miss).reverse().map(({ chat, message, when, miss }) => {
    const loss = [miss.tokens != null && `${number(miss.tokens)} tokens missed`, miss.cost >= 0.0001 && `${dollars(miss.cost)} extra`].filter(Boolean);
    return element("li", {}, element("a", { href: linkTo(chat, message) }, when), ` Cache miss: ${[miss.reason, ...loss].join(", ")}`);
  }));
}

$("show-chart").addEventListener("click", () => go({ chart: here().chart ? null : "chat" }, { replace: true }));
