// Knows the workers of one task queue, and the workflows that wait for one.

import { DurableObject } from "cloudflare:workers";
import type { Env } from "../env";
import type { Announcement } from "./commands";
import { Objects } from "./objects";

/** How many waiting workflows one announcement resumes. Each also looks again by itself. */
const RESUMED_AT_ONCE = 200;

export interface Worker {
  id: string;
  url: string;
  expiresAt: number;
  /** Whether its URL led to it at its last announcement. */
  isReachable: boolean;
}

export class TaskQueue extends DurableObject<Env> {
  readonly #kv = this.ctx.storage.kv;

  announce(space: string, { worker: id, url, seconds }: Announcement, isReachable: boolean): void {
    const expiresAt = Date.now() + seconds * 1000;
    this.#kv.put<Worker>(`worker/${id}`, { id, url, expiresAt, isReachable });
    if (this.#workers().length === 0) return;
    const objects = new Objects(this.env, space);
    const resuming = this.#waiting(RESUMED_AT_ONCE).map(async (workflow) => {
      if (!(await objects.execution(workflow).resume())) this.leave(workflow);
    });
    this.ctx.waitUntil(Promise.allSettled(resuming));
  }

  /** The workflow's last worker, or else any that hasn't failed it. With none, it is waiting. */
  pick(workflow: string, last: string | undefined, failed: string[]): Worker | undefined {
    const workers = this.#workers().filter(({ id }) => !failed.includes(id));
    if (workers.length === 0) this.#kv.put(`waiting/${workflow}`, workflow);
    else this.leave(workflow);
    // One that can't be reached may cost a call's whole timeout, so it is the last resort.
    const reachable = workers.filter(({ isReachable }) => isReachable);
    const best = reachable.length > 0 ? reachable : workers;
    const any = best[Math.floor(Math.random() * best.length)];
    return workers.find(({ id }) => id === last) ?? any;
  }

  leave(workflow: string): void {
    this.#kv.delete(`waiting/${workflow}`);
  }

  backlog(): number {
    return this.#waiting().length;
  }

  #waiting(limit?: number): string[] {
    return Array.from(this.#kv.list<string>({ prefix: "waiting/", limit }), ([, id]) => id);
  }

  /** Those whose announcements still count. The others are forgotten. */
  #workers(): Worker[] {
    return [...this.#kv.list<Worker>({ prefix: "worker/" })].flatMap(([key, worker]) => {
      if (worker.expiresAt > Date.now()) return [worker];
      this.#kv.delete(key);
      return [];
    });
  }
}
