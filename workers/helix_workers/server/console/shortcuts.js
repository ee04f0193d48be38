// Keys that work wherever nothing is being typed.

import { h } from "./dom.js";
import { button, modal } from "./widgets.js";

const focus = (selector) => () => document.querySelector(selector)?.focus();
const go = (hash) => () => (location.hash = hash);

const step = (by) => () => {
  const links = [...document.querySelectorAll(".sessions a")];
  const link = links[links.findIndex((each) => each.hash === location.hash) + by];
  link?.focus();
  link?.click();
};

const KEYS = {
  n: ["New session", go("#/")],
  i: ["Inbox", go("#/inbox")],
  "/": ["Search sessions", focus("input[type=search]")],
  j: ["Next session", step(1)],
  k: ["Previous session", step(-1)],
  m: ["Write a message", focus("textarea[aria-label=Message]")],
  "?": ["Show these keys", showShortcuts],
};

export function showShortcuts() {
  const rows = [...Object.entries(KEYS), ["Esc", ["Leave a text box"]]];
  const dialog = modal("Shortcuts",
    h("div.stack", {}, rows.map(([key, [label]]) => h("div.line", {}, label, h("kbd", {}, key))),
      button("Close", () => dialog.close())));
}

export function onShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key][1]();
  }
}
