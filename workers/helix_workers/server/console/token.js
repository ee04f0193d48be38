// Asks for the bearer token, and keeps it for as long as the tab lives.

import { h } from "./dom.js";
import { modal, problem } from "./widgets.js";

const KEY = `helix-token:${location.pathname}`;
let asking = null;

export const token = () => sessionStorage.getItem(KEY);

/** Resolves once there is another token to try. Requests that fail together share one dialog. */
export function replaceToken(refused) {
  if (token() !== refused) return Promise.resolve();
  return (asking ??= new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, pattern: "[ -~]+" });
    const onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, input.value.trim());
      dialog.close();
    };
    const dialog = modal("Sign in", h("form.stack", { onsubmit },
      refused && problem({ message: "The server refused that token." }),
      h("label.field", {}, "Token", input),
      h("button.primary", {}, "Sign in")));
    dialog.addEventListener("close", () => {
      asking = null;
      resolve();
    });
  }));
}
