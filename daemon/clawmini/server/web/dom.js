// Makes and updates nodes. Stored text only ever becomes text nodes.

export const $ = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

// Makes a container hold these items, each {key, state, draw}. A node is drawn again only when its state
// has changed, so an update closes no fold and ends no selection.
export function reconcile(container, items) {
  const old = new Map([...container.children].map((node) => [node.key, node]));
  const focused = document.activeElement;
  const focusedKey = [...old.values()].find((node) => node.contains(focused))?.key;
  const nodes = items.map(({ key, state, draw }) => {
    const drawnFrom = JSON.stringify(state);
    const node = old.get(key);
    return node && node.drawnFrom === drawnFrom ? node : Object.assign(draw(), { key, drawnFrom });
  });
  const wanted = new Set(nodes);
  for (const node of old.values()) if (!wanted.has(node)) node.remove();
  nodes.forEach((node, at) => container.children[at] === node || container.insertBefore(node, container.children[at] ?? null));
  if (focusedKey !== undefined && document.activeElement !== focused) {
    const successor = nodes.find((node) => node.key === focusedKey)?.querySelector("a, button, summary");
    (focused.isConnected ? focused : successor)?.focus({ preventScroll: true });
  }
  return nodes;
}

// Marks these words wherever they stand in a node's text, and returns the node.
export function mark(root, words) {
  if (!words?.length) return root;
  const letter = String.raw`[\p{sc=Latin}\p{N}]`;
  const whole = (word) =>
    (RegExp(`^${letter}`, "u").test(word) ? `(?<!${letter})` : "") +
    word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&") +
    (RegExp(`${letter}$`, "u").test(word) ? `(?!${letter})` : "");
  const pattern = RegExp(`(${words.map(whole).join("|")})`, "u");
  const texts = [];
  for (const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT); walker.nextNode(); ) texts.push(walker.currentNode);
  for (const text of texts) {
    const marked = new DocumentFragment();
    text.data.split(pattern).forEach((piece, at) => marked.append(at % 2 ? element("mark", {}, piece) : piece));
    text.replaceWith(marked);
  }
  return root;
}
