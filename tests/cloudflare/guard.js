// The module that Miniflare runs: the deployed bundle, and whatever only tests put around it.

import { counts } from "./counts.js";
import * as deployed from "./dist/index.js";
import { FAULTS, faultyD1, faultyIndex, inspectableTree } from "./faults.js";
import { limitedD1, limitedObject } from "./limits.js";

export * from "./dist/index.js";
export const SessionTree = inspectableTree(limitedObject(deployed.SessionTree));
export const SessionIndex = faultyIndex(limitedObject(deployed.SessionIndex));
export const Stream = limitedObject(deployed.Stream);

export default {
  ...deployed.default,
  async fetch(request, bindings, ctx) {
    const [, space, , group, name] = new URL(request.url).pathname.split("/");
    if (bindings.COUNT_REQUESTS && space === "counts") return Response.json(counts);
    const env = { ...bindings, DB: faultyD1(limitedD1(bindings.DB), space) };
    if (group !== "faults") return deployed.default.fetch(request, env, ctx);
    try {
      return Response.json((await FAULTS[name](space, env, await request.json())) ?? null);
    } catch (error) {
      return Response.json({ helix_error: error.message }, { status: 503 });
    }
  },
};
