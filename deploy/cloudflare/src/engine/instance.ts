// The Workflow that drives a workflow of Helix's. Each of its steps is a call to a Python worker.

import { WorkflowEntrypoint, type WorkflowEvent, type WorkflowStep } from "cloudflare:workers";
import type { Env } from "../env";
import { callWorker } from "./call";
import type { Next } from "./execution";

export const WAKE_EVENT = "wake";

/** The free plan allows 1,024 steps, but only 50 requests to other hosts in one invocation. */
const CALLS_PER_INSTANCE = 45;
/** The range of a wait for an event, in milliseconds. */
const SHORTEST_WAIT = 1000;
const LONGEST_WAIT = 365 * 24 * 3600_000;
/** A step fails only if its object does. After these retries, that makes a new instance. */
const STEP = { retries: { limit: 3, delay: 200, backoff: "exponential" } } as const;

export interface Params {
  /** The id of the workflow's object. */
  execution: string;
  driver: number;
}

export class Instance extends WorkflowEntrypoint<Env, Params> {
  override async run({ payload }: WorkflowEvent<Params>, step: WorkflowStep): Promise<void> {
    const { EXECUTION } = this.env;
    const execution = () => EXECUTION.get(EXECUTION.idFromString(payload.execution));
    // The order that came with the last outcome. A replay has lost it, and asks again.
    let known: Next = null;

    /** Gives the milliseconds to wait, or `null` to stop. That is all that the instance stores. */
    const advance = async (): Promise<number | null> => {
      let next = known;
      known = null;
      next ??= await execution().next(payload.driver);
      if (next && "call" in next) {
        next = await execution().next(payload.driver, await callWorker(this.env, next));
      }
      if (!next) return null;
      if ("call" in next) known = next;
      const left = "until" in next ? next.until - Date.now() : 0;
      if (left >= SHORTEST_WAIT) return Math.min(Math.ceil(left), LONGEST_WAIT);
      if (left > 0) await scheduler.wait(left);
      return 0;
    };

    for (let n = 1; n <= CALLS_PER_INSTANCE; n++) {
      const timeout = await step.do(`call ${n}`, STEP, advance);
      if (timeout === null) return;
      if (timeout === 0) continue;
      try {
        await step.waitForEvent(`wait ${n}`, { type: WAKE_EVENT, timeout });
      } catch {
        // The time is up.
      }
    }
    await step.do("hand over", STEP, () => execution().replaceDriver(payload.driver));
  }
}
