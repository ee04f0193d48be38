// The stream: wake-ups and token deltas, for both stores.

import { DurableObject } from "cloudflare:workers";
import type { Env } from "./env";

export class Stream extends DurableObject<Env> {}

export const stream = {};
