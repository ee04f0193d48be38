// Makes form fields from a JSON schema. What has no better field is typed as JSON.

import { h } from "./dom.js";
import { words } from "./format.js";
import { button } from "./widgets.js";

const DEEPEST = 5; // A schema may refer to itself.

/** Gives `{node, read}`. `read()` is undefined for an optional field that was left blank. */
export function field(given, label, required = true, root = given, depth = 0) {
  const schema = resolved(given, root);
  const others = schema.anyOf?.filter((option) => option.type !== "null");
  if (others?.length === 1 && schema.anyOf.length === 2) {
    const inner = field({ ...schema, anyOf: undefined, ...others[0] }, label, false, root, depth);
    return { node: inner.node, read: () => inner.read() ?? (required ? null : undefined) };
  }
  const child = (inner, name, needed) => field(inner, name, needed, root, depth + 1);
  if (depth < DEEPEST && schema.properties && required) return object(schema, label, child, depth);
  if (depth < DEEPEST && schema.type === "array" && schema.items) return list(schema, label, required, child);
  const [input, parse] = control(schema, label);
  input.required = required && (schema.type !== "string" || Boolean(schema.enum || schema.minLength));
  input.setAttribute("aria-label", label);
  const node = h("label.field", {},
    h("span", {}, label, !required && h("span.muted", {}, " (optional)")), input,
    schema.description && h("small.muted", {}, schema.description));
  return { node, read: () => (input.value === "" && !required ? undefined : parse(input.value)) };
}

function resolved(schema, root) {
  if (typeof schema !== "object" || !schema) return {};
  if (!schema.$ref?.startsWith?.("#/")) return schema;
  return { ...schema.$ref.slice(2).split("/").reduce((at, key) => at?.[key], root), ...schema };
}

function control(schema, label) {
  const choices = schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);
  if (choices) {
    const name = (choice) => (choice === true ? "Yes" : choice === false ? "No" : String(choice));
    const options = choices.map((choice, n) =>
      h("option", { value: n, selected: choice === schema.default }, name(choice)));
    return [h("select", {}, h("option", { value: "" }, "Choose…"), options), (n) => choices[n]];
  }
  if (schema.type === "integer" || schema.type === "number") {
    const step = schema.type === "integer" ? 1 : "any";
    const bounds = { min: schema.minimum, max: schema.maximum };
    return [h("input", { type: "number", step, value: schema.default, ...bounds }), (text) => {
      if (step === 1 && !Number.isSafeInteger(Number(text))) throw new Error(`${label} is too large to send exactly.`);
      return Number(text);
    }];
  }
  if (schema.type === "string") {
    if (schema.format === "date") return [h("input", { type: "date", value: schema.default }), String];
    const bounds = { minlength: schema.minLength, maxlength: schema.maxLength };
    return [h("textarea", { rows: 1, ...bounds }, schema.default), String];
  }
  const parse = (text) => {
    try {
      return JSON.parse(text);
    } catch {
      throw new Error(`${label} must be JSON, such as "text", 3 or {"a": 1}.`);
    }
  };
  return [h("textarea.mono", { placeholder: "JSON" }), parse];
}

function object(schema, label, child, depth) {
  const fields = Object.entries(schema.properties).map(([name, inner]) =>
    [name, child(inner, inner.title ?? words(name), schema.required?.includes(name) ?? false)]);
  const nodes = fields.map(([, each]) => each.node);
  return {
    node: depth ? h("fieldset.stack", {}, h("legend", {}, label), nodes) : h("div.stack", {}, nodes),
    read: () => Object.fromEntries(fields.map(([name, each]) => [name, each.read()])),
  };
}

function list(schema, label, required, child) {
  const items = new Set();
  const add = button("Add an item", () => {
    const item = child(schema.items, "Item", true);
    const row = h("div.item", {}, item.node, button("Remove", () => (items.delete(item), row.remove()), ".quiet"));
    items.add(item);
    add.before(row);
    row.querySelector("input, select, textarea")?.focus();
  });
  return {
    node: h("fieldset.stack", {}, h("legend", {}, label), add),
    read: () => (items.size || required ? [...items].map((item) => item.read()) : undefined),
  };
}
