// Builds elements, and brings the page up to date by changing only what differs.
// Strings only ever become text nodes and attribute values, so nothing here can turn text into markup.

const UNSEEN = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}\u200b\u2060\ufeff]/gu;

export const byId = (id) => document.getElementById(id);

const isShown = (child) => child !== null && child !== undefined && child !== false && child !== "";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isShown(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(isShown));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** A stranger's text, with each character that would reorder or hide something made visible. */
export const plain = (text) => text.replace(UNSEEN, "\ufffd");

/** A stranger's name for something: one line, which cannot spill over or reorder its neighbours. */
export const foreign = (text) => html("bdi", { class: "foreign", dir: "ltr", title: plain(text) }, plain(text));

/** A sentence in which `backticks` mark a command. */
export const sentence = (text) => text.split("`").map((part, n) => (n % 2 ? html("code", {}, part) : part));

/**
 * Make `parent` hold these children. Nodes that stay the same are not touched, so focus and selection survive.
 * An element with a `data-key` is matched by it, and any other node by its place.
 */
export function show(parent, ...children) {
  reconcile(parent, [...html("div", {}, children).childNodes]);
}

const keyOf = (node) => node.dataset?.key;

function reconcile(parent, wanted) {
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter(keyOf).map((node) => [keyOf(node), node]));
  const others = old.filter((node) => !keyOf(node));
  const next = wanted.map((fresh) => {
    const kept = keyOf(fresh) ? keyed.get(keyOf(fresh)) : others.shift();
    keyed.delete(keyOf(fresh));
    return kept?.nodeName === fresh.nodeName ? update(kept, fresh) : fresh;
  });
  const staying = new Set(next);
  for (const node of old) if (!staying.has(node)) node.remove();
  let place = parent.firstChild;
  for (const node of next) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function update(kept, fresh) {
  if (kept.isEqualNode(fresh)) return kept;
  if (kept.nodeType === Node.TEXT_NODE) {
    kept.data = fresh.data;
    return kept;
  }
  for (const name of kept.getAttributeNames()) if (!fresh.hasAttribute(name)) kept.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  reconcile(kept, [...fresh.childNodes]);
  return kept;
}
