// Finds the engine's Durable Objects by name, and starts a workflow.

import type { Env } from "../env";
import type { Start } from "./commands";

export class Objects {
  constructor(
    private readonly env: Env,
    private readonly space: string,
  ) {}

  execution(id: string) {
    return this.env.EXECUTION.getByName(`${this.space}/${id}`);
  }

  /** The family of a workflow, which is named by all before the last `__` of its id. */
  family(id: string) {
    return this.env.FAMILY.getByName(`${this.space}/${id.replace(/^(.*)__.*$/s, "$1")}`);
  }

  queue(name: string) {
    return this.env.TASK_QUEUE.getByName(`${this.space}/${name}`);
  }

  /** False if the id has been used. It is listed first, so a crash can't hide it from a delete. */
  async start(start: Start): Promise<boolean> {
    await this.family(start.id).add(start.id);
    return this.execution(start.id).start(this.space, start);
  }
}
