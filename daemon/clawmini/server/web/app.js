// Ties the page together. The address says what each part shows, and the daemon's news says when to reload it.

import { go, here } from "./address.js";
import { get, pause } from "./api.js";
import { openChart, reloadChart } from "./chart.js";
import { focusBox, focusConversation, openConversation, reloadConversation, showWelcome, stop } from "./conversation.js";
import { $ } from "./dom.js";
import { noteNewest } from "./drafts.js";
import { openSidebar, reloadSidebar } from "./sidebar.js";

function followAddress() {
  document.body.classList.toggle("listing", "list" in here());
  openConversation();
  openSidebar();
  openChart();
}

async function followNews() {
  for (let known = {}; ; await pause(80)) {
    try {
      const news = await get("news", known.versions);
      noteNewest(news.newest);
      showBanner(news.error && `${news.error}. The last good settings stay in force.`);
      $("model").textContent = news.model;
      if (news.versions.stored !== known.versions?.stored) {
        const [latest] = (await get("chats", { limit: 1 })).rows;
        if (!here().chat) go({ chat: latest?.chat ?? "default" }, { replace: true });
        showWelcome(!latest);
        reloadSidebar();
        reloadChart();
      }
      reloadConversation();
      known = news;
    } catch (error) {
      showBanner(error.message);
      known = {};
      await pause(1000);
    }
  }
}

function showBanner(text) {
  $("banner").hidden = !text;
  if ($("banner").textContent !== text) $("banner").textContent = text;
}

function showList() {
  if (!$("search").checkVisibility({ visibilityProperty: true })) go({ list: 1 });
}

const actions = {
  new() {
    // The name is random, as nothing is stored until the first message, and another tab may be doing the same.
    go({ chat: `chat-${Math.random().toString(36).slice(2, 8)}`, message: null, list: null });
    focusBox();
  },
  chats(event) {
    const row = event.target.closest("a");
    if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const { chat, message } = Object.fromEntries(new URLSearchParams(row.hash.slice(1)));
    go({ chat, message, list: null });
    message || matchMedia("(pointer: coarse)").matches ? focusConversation() : focusBox();
  },
  back: showList,
  "skip-to-box": focusBox,
  "skip-to-conversation": focusConversation,
  theme() {
    const now = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    document.documentElement.dataset.theme = localStorage.theme = now === "dark" ? "light" : "dark";
  },
};

for (const [id, action] of Object.entries(actions)) $(id).addEventListener("click", action);
addEventListener("keydown", (event) => {
  if (event.isComposing || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape" && event.target === $("search") && $("search").value) {
    event.preventDefault();
    go({ q: null }, { replace: true });
  } else if (event.key === "Escape") {
    stop();
  } else if (event.key === "/" && !event.target.matches("input, textarea")) {
    event.preventDefault();
    showList();
    $("search").select();
    $("search").focus();
  }
});
addEventListener("hashchange", followAddress);
addEventListener("trouble", (event) => showBanner(event.detail));
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
followAddress();
followNews();
