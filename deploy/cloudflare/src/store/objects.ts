// The store in Durable Objects: one for each session tree, and one index that has the listing.
//
// A commit is one transaction in its tree, which also puts the listing's changes in an outbox. The
// tree answers nobody while that has anything in it, so whatever has been acknowledged or read is
// listed too. After a crash, the next request delivers the outbox, or else an alarm does.

import { DurableObject } from "cloudflare:workers";
import type { Env } from "../env";
import type { Write } from "./arguments";
import { writeData } from "./data";
import { compareAndSet, inObject, type Statement, select, withRows } from "./database";
import { type Change, changesOf, writeListing } from "./listing";
import { formatOf, migrate } from "./schema";

const ALARM_DELAY_MS = 2000;

/** The changes that one update carries, since a method's arguments are limited to 32 MiB. */
const OUTBOX_PAGE = "FROM helix_outbox ORDER BY rowid LIMIT 250";

/** What a tree is asked. It is posted as JSON, since a commit may be larger than that. */
export type TreeRequest = { read: Statement[] } | { writes: Write[]; store: string };

interface OutboxEntry extends Change {
  store: string;
}

export class SessionTree extends DurableObject<Env> {
  #db = inObject(this.ctx.storage);
  #last: Promise<unknown> = Promise.resolve();
  #hasTables = false;

  override async fetch(request: Request): Promise<Response> {
    const asked = await request.json<TreeRequest>();
    const answer = () =>
      "read" in asked ? this.#read(asked.read) : this.#commit(asked.writes, asked.store);
    return Response.json(await this.#inTurn<unknown>(answer));
  }

  override async alarm(): Promise<void> {
    try {
      await this.#inTurn(() => this.#freeIfEmpty());
    } catch (error) {
      // The runtime would give up after a few retries.
      console.warn("The index will be tried again:", error);
      await this.ctx.storage.setAlarm(Date.now() + ALARM_DELAY_MS);
    }
  }

  /** Runs `work` after all earlier work, and only once the outbox is empty. */
  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const outcome = this.#last.then(async () => {
      // Reading a tree that doesn't exist makes no tables, which would be stored for good.
      if (this.#hasTables || (await formatOf(this.#db))) {
        await this.#migrate();
        await this.#deliver();
      }
      return work();
    });
    this.#last = outcome.catch(() => {});
    return outcome;
  }

  async #migrate(): Promise<void> {
    if (!this.#hasTables) await migrate(this.#db, "data", "tree");
    this.#hasTables = true;
  }

  async #read(statements: Statement[]) {
    return this.#hasTables ? this.#db.batch(statements) : [];
  }

  async #commit(writes: Write[], store: string): Promise<boolean> {
    // The alarm is set first, so that no outbox is ever stored without one.
    if ((await this.ctx.storage.getAlarm()) === null) {
      await this.ctx.storage.setAlarm(Date.now() + ALARM_DELAY_MS);
    }
    await this.#migrate();
    const outbox = changesOf(writes).map((each) => ({
      change: JSON.stringify({ ...each, store }),
    }));
    const hasLanded = await compareAndSet(this.#db, [
      ...writeData(writes),
      ...withRows(outbox, "INSERT INTO helix_outbox SELECT * FROM given"),
    ]);
    await this.#deliver();
    return hasLanded;
  }

  /** Empties the outbox into the index, which corrects a wrong count of this tree's updates. */
  async #deliver(): Promise<void> {
    const { id, storage } = this.ctx;
    for (;;) {
      const rows = await select(this.#db, { sql: `SELECT change ${OUTBOX_PAGE}` });
      const changes = rows.map(({ change }): OutboxEntry => JSON.parse(String(change)));
      if (!changes[0]) return;
      const index = this.env.INDEXES.getByName(changes[0].store);
      const outcome = await index.update(id.toString(), storage.kv.get("updates") ?? 0, changes);
      // Cloudflare may have replaced this instance meanwhile, and stops it only when it uses its
      // storage. Without this write, it could send old changes again under the corrected count.
      storage.kv.put("updates", outcome.updates);
      const sql = `DELETE FROM helix_outbox WHERE rowid IN (SELECT rowid ${OUTBOX_PAGE})`;
      if (outcome.isApplied) await this.#db.batch([{ sql }]);
    }
  }

  /** An object with empty tables would still be stored, and paid for. */
  async #freeIfEmpty(): Promise<void> {
    const [rows] = await this.#read([{ sql: "SELECT 1 FROM helix_revisions LIMIT 1" }]);
    if (rows?.length) return;
    this.#hasTables = false;
    await this.ctx.storage.deleteAll();
  }
}

export class SessionIndex extends DurableObject<Env> {
  #db = inObject(this.ctx.storage);
  #isMigrated = false;

  /** The format that it has. Unlike the other methods, this doesn't migrate it. */
  format(): Promise<number> {
    return formatOf(this.#db);
  }

  async migrate(): Promise<void> {
    if (!this.#isMigrated) await migrate(this.#db, "listing", "index");
    this.#isMigrated = true;
  }

  async batch(statements: Statement[]) {
    await this.migrate();
    return this.#db.batch(statements);
  }

  /**
   * Applies a tree's changes, if `expected` is how many updates it has made. Gives their number.
   *
   * An update from before a tree's restart may arrive late. This keeps it from undoing newer ones,
   * or bringing back a deleted session.
   */
  async update(tree: string, expected: number, changes: Change[]) {
    await this.migrate();
    const count =
      "SELECT coalesce((SELECT updates FROM helix_trees WHERE tree = ?1), 0) AS updates";
    const values = [tree, expected];
    const isApplied = await compareAndSet(this.#db, [
      { sql: `INSERT INTO helix_conflicts SELECT ?1 WHERE (${count}) != ?2`, values },
      { sql: "INSERT OR REPLACE INTO helix_trees VALUES (?1, ?2 + 1)", values },
      ...writeListing(changes),
    ]);
    const [row] = await select(this.#db, { sql: count, values: [tree] });
    return { isApplied, updates: Number(row?.updates) };
  }
}
