// Numbers, times and JSON as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const words = (name) => name.replaceAll("_", " ");
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const tokens = (usage) => `${compact.format(usage.input_tokens + usage.output_tokens)} tokens`;
export const size = (bytes) => `${Math.ceil(bytes / 1024).toLocaleString("en")} KiB`;
export const moment = (at) =>
  new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const clockTime = (at) => new Date(at).toLocaleTimeString([], { timeStyle: "medium" });

const dollars = (amount) => amount > 0 && amount < 0.0001
  ? "<$0.0001"
  : amount.toLocaleString("en", { style: "currency", currency: "USD", minimumFractionDigits: amount > 0 && amount < 1 ? 4 : 2 });

/** A price that isn't known is never shown as nothing. */
export function cost(usage) {
  if (!usage.unpriced_requests) return dollars(usage.cost);
  return usage.cost ? `${dollars(usage.cost)} + unknown` : "cost unknown";
}

export function ago(at) {
  const minutes = Math.floor((Date.now() - new Date(at)) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / 1440)}d`;
}

/** Indents JSON token by token: parsing it would round large numbers and drop repeated keys. */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + line();
    if (token === "}" || token === "]") return depth--, line() + token;
    if (token === ",") return token + line();
    return token === ":" ? ": " : token.trim();
  });
}

/** Spells out characters that are invisible, or that reorder the text around them. */
export const revealed = (text) =>
  text.replace(/\p{Cf}/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
