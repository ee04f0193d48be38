// Builds elements. A string becomes a text node, and never markup.

const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.quiet", {href, onclick}, ...children)`. False and missing values are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of nodes(children)) node.append(child);
  return node;
}

const drawn = new WeakMap();

/** Draws a list again. An item whose key stays keeps its node, with its focus and typed text. */
export function keyed(parent, items, keyOf, draw) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const item of items) after.set(keyOf(item), before.get(keyOf(item)) ?? draw(item));
  const wanted = new Set(after.values());
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  drawn.set(parent, after);
}

/** Draws `parent` again only if `value` has changed. */
export const redraw = (parent, value, draw) =>
  keyed(parent, [value], JSON.stringify, () => h("div.contents", {}, draw(value)));
