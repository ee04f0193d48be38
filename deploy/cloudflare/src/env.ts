// The bindings and settings that wrangler.jsonc gives the Worker.

import type { Execution, Family, Params, TaskQueue } from "./engine";
import type { SessionIndex, SessionTree } from "./store/objects";
import type { Stream } from "./stream";

export interface Env {
  /** A secret. Without it, every request is refused. */
  HELIX_TOKEN?: string;
  HELIX_DRIVER?: string;
  DB: D1Database;
  TREES: DurableObjectNamespace<SessionTree>;
  INDEXES: DurableObjectNamespace<SessionIndex>;
  STREAM: DurableObjectNamespace<Stream>;
  EXECUTION: DurableObjectNamespace<Execution>;
  FAMILY: DurableObjectNamespace<Family>;
  TASK_QUEUE: DurableObjectNamespace<TaskQueue>;
  WORKFLOW: Workflow<Params>;
}
