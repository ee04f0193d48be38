// Lists the workflows of one session, so that they can be deleted with it.

import { DurableObject } from "cloudflare:workers";
import type { Env } from "../env";

export class Family extends DurableObject<Env> {
  add(id: string): void {
    this.ctx.storage.kv.put(id, true);
  }

  list(limit: number): string[] {
    return Array.from(this.ctx.storage.kv.list({ limit }), ([id]) => id);
  }

  async remove(ids: string[]): Promise<void> {
    for (const id of ids) this.ctx.storage.kv.delete(id);
    if (this.list(1).length === 0) await this.ctx.storage.deleteAll();
  }
}
