// The bindings and settings that wrangler.jsonc gives the Worker.

import type { Stream } from "./stream";

export interface Env {
  /** A secret. Without it, every request is refused. */
  HELIX_TOKEN?: string;
  DB: D1Database;
  STREAM: DurableObjectNamespace<Stream>;
}
