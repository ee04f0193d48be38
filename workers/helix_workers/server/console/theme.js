// Light or dark: the system's choice, until the person makes one.

const root = document.documentElement;

export function restoreTheme() {
  root.dataset.theme = localStorage.getItem("helix-theme") ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("helix-theme", next === system ? "" : next);
  restoreTheme();
}
