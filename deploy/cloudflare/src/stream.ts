// The stream of both stores. One object passes on a space's wake-ups, and one for each session
// keeps its token deltas. Either may be lost, with no loss of stored data.

import { DurableObject } from "cloudflare:workers";
import * as v from "valibot";
import type { Env } from "./env";
import { type Call, type Operation, operation, Refusal } from "./operation";

/** Characters in a row, which holds at most 2,000,000 bytes. */
const CHUNK = 1_000_000;
/** A read ends with the delta that takes it past so many characters. */
const PAGE = 4_000_000;

const Count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
const Key = v.object({ key: v.pipe(v.string(), v.nonEmpty()) });
const Read = v.object({ ...Key.entries, attempt: Count, start: Count });
const Append = v.object({ ...Read.entries, items: v.array(v.string()), seconds: Count });

export class Stream extends DurableObject<Env> {
  private readonly sql = this.ctx.storage.sql;

  /** Accepts a process's socket. The object hibernates while its sockets are quiet. */
  override fetch(): Response {
    const { 0: theirs, 1: ours } = new WebSocketPair();
    this.ctx.acceptWebSocket(ours);
    return new Response(null, { status: 101, webSocket: theirs });
  }

  /** Every other process gets every wake-up, so there are no subscriptions to store. */
  override webSocketMessage(sender: WebSocket, topics: string | ArrayBuffer): void {
    for (const socket of this.ctx.getWebSockets()) {
      if (socket !== sender && socket.readyState === WebSocket.OPEN) socket.send(topics);
    }
  }

  /** Answers the closing handshake, for which the process would otherwise wait. */
  override webSocketClose(socket: WebSocket): void {
    socket.close();
  }

  async append({ attempt, start, items, seconds }: v.InferOutput<typeof Append>): Promise<void> {
    const expires = Date.now() + seconds * 1000;
    this.sql.exec(
      `CREATE TABLE IF NOT EXISTS deltas (attempt INTEGER, position INTEGER, chunk INTEGER,
       data TEXT, expires INTEGER, PRIMARY KEY (attempt, position, chunk)) WITHOUT ROWID`,
    );
    for (const [offset, item] of items.entries()) {
      for (let chunk = 0; chunk === 0 || chunk * CHUNK < item.length; chunk++) {
        const data = item.slice(chunk * CHUNK, (chunk + 1) * CHUNK);
        const row = [attempt, start + offset, chunk, data, expires];
        const insert = this.sql.exec("INSERT OR IGNORE INTO deltas VALUES (?, ?, ?, ?, ?)", ...row);
        if (!insert.rowsWritten) break;
      }
    }
    if ((await this.ctx.storage.getAlarm()) === null) await this.ctx.storage.setAlarm(expires);
  }

  read({ attempt, start }: v.InferOutput<typeof Read>): { items: string[]; more: boolean } {
    const items: string[] = [];
    if (!this.hasTable()) return { items, more: false };
    const rows = this.sql.exec<{ position: number; chunk: number; data: string }>(
      `SELECT position, chunk, data FROM deltas WHERE attempt = ? AND position >= ?
       ORDER BY position, chunk`,
      attempt,
      start,
    );
    let size = 0;
    for (const { position, chunk, data } of rows) {
      if (chunk > 0) items[items.length - 1] += data;
      else if (position !== start + items.length) break;
      else if (size > PAGE) return { items, more: true };
      else items.push(data);
      size += data.length;
    }
    return { items, more: false };
  }

  /** An object with no storage and no alarm ceases to exist. */
  async drop(): Promise<void> {
    await this.ctx.storage.deleteAlarm();
    await this.ctx.storage.deleteAll();
  }

  /** Drops each attempt whose last write has expired. */
  override async alarm(): Promise<void> {
    if (!this.hasTable()) return;
    this.sql.exec(
      `DELETE FROM deltas WHERE attempt IN
       (SELECT attempt FROM deltas GROUP BY attempt HAVING max(expires) <= ?)`,
      Date.now(),
    );
    const { last } = this.sql
      .exec<{ last: number | null }>("SELECT max(expires) AS last FROM deltas")
      .one();
    await (last === null ? this.drop() : this.ctx.storage.setAlarm(last));
  }

  /** Only a write creates it, or each read of a quiet session would leave an object behind. */
  private hasTable(): boolean {
    return this.sql.exec("SELECT 1 FROM sqlite_master WHERE name = 'deltas'").toArray().length > 0;
  }
}

function deltasOf(key: string, { env, space }: Call) {
  return env.STREAM.getByName(`${space}/${key}`);
}

export const stream: Record<string, Operation> = {
  async wakes(request, { env, space }) {
    if (request.headers.get("Upgrade")?.toLowerCase() !== "websocket") {
      throw new Refusal(400, "Wake-ups take a WebSocket.");
    }
    return env.STREAM.getByName(space).fetch(request);
  },
  append: operation(Append, (args, call) => deltasOf(args.key, call).append(args)),
  read: operation(Read, (args, call) => deltasOf(args.key, call).read(args)),
  drop: operation(Key, ({ key }, call) => deltasOf(key, call).drop()),
};
