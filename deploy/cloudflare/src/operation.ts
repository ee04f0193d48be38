// An operation: a named function of the Worker, whose arguments are checked before it runs.

import * as v from "valibot";
import type { Env } from "./env";

export interface Call {
  env: Env;
  ctx: ExecutionContext;
  /** The name in the URL's path. Two spaces share a Worker, and none of their data. */
  space: string;
}

export type Operation = (request: Request, call: Call) => Promise<Response>;

/** A request that has changed nothing: its arguments, its token or its path are wrong. */
export class Refusal extends Error {
  constructor(
    readonly status: 400 | 401 | 404,
    message: string,
  ) {
    super(message);
  }
}

/** An operation that takes a posted JSON body of this shape, and answers with JSON. */
export function operation<Schema extends v.GenericSchema>(
  schema: Schema,
  run: (args: v.InferOutput<Schema>, call: Call) => unknown,
): Operation {
  return async (request, call) => {
    if (request.method !== "POST") throw new Refusal(400, "An operation takes a POST.");
    const args = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), await request.text());
    if (!args.success) {
      // The library's own message would quote the value, which may be a user's text.
      const [issue] = args.issues;
      const wanted = issue.expected ?? issue.type;
      throw new Refusal(400, `${v.getDotPath(issue) ?? "The body"} is not valid: ${wanted}.`);
    }
    return Response.json((await run(args.output, call)) ?? null);
  };
}
