// The module that Miniflare runs: the deployed bundle, and whatever only tests put around it.

export * from "./dist/index.js";
export { default } from "./dist/index.js";
