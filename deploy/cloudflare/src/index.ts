// The Worker's entry: checks the token, and runs the operation at /SPACE/v1/GROUP/OPERATION.

import * as v from "valibot";
import { engine } from "./engine";
import type { Env } from "./env";
import { type Operation, operation, Refusal } from "./operation";
import { d1Operations, objectOperations } from "./store/operations";
import { stream } from "./stream";
import { requireToken } from "./token";

export { Execution, Family, Instance, TaskQueue } from "./engine";
export { SessionIndex, SessionTree } from "./store/objects";
export { Stream } from "./stream";

const GROUPS: Record<string, Record<string, Operation>> = {
  worker: { now: operation(v.object({}), () => Date.now() / 1000) },
  engine,
  d1: d1Operations,
  do: objectOperations,
  stream,
};

const PATH = /^\/([a-z0-9_-]{1,40})\/v1\/(\w+\/\w+)$/;
const OPERATIONS = new Map<string, Operation>(
  Object.entries(GROUPS).flatMap(([group, operations]) =>
    Object.entries(operations).map(([name, run]) => [`${group}/${name}`, run] as const),
  ),
);

export default {
  async fetch(request, env, ctx) {
    try {
      await requireToken(request, env);
      const [, space, name] = PATH.exec(new URL(request.url).pathname) ?? [];
      const run = name && OPERATIONS.get(name);
      if (!space || !run) throw new Refusal(404, "It has no such operation.");
      return await run(request, { env, ctx, space });
    } catch (error) {
      if (!(error instanceof Refusal)) console.error(error);
      const status = error instanceof Refusal ? error.status : 503;
      const message = error instanceof Error ? error.message : String(error);
      return Response.json({ helix_error: message }, { status });
    }
  },
} satisfies ExportedHandler<Env>;
