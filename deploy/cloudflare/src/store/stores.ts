// Where each kind of store has its data and its listing, and how it commits to both.

import type { Env } from "../env";
import type { Write } from "./arguments";
import { writeData } from "./data";
import { compareAndSet, type Database, inD1 } from "./database";
import { changesOf, writeListing } from "./listing";
import type { TreeRequest } from "./objects";
import { formatOf, migrate } from "./schema";

export interface Store {
  listing: Database;
  /** Names the database that has the data of a key. */
  placeOf(key: string): string;
  data(place: string): Database;
  /** Applies all the writes, or gives false if one expects another revision. */
  commit(place: string, writes: Write[]): Promise<boolean>;
  format(): Promise<number>;
  migrate(): Promise<void>;
}

/** The D1 stores that this isolate has seen at its format. */
const migrated = new Set<string>();

export function d1Store(env: Env, name: string): Store {
  const tables = inD1(env.DB, name);
  async function migrateTables() {
    await migrate(tables, "data", "listing");
    migrated.add(name);
  }
  const db: Database = {
    async batch(statements) {
      if (!migrated.has(name)) await migrateTables();
      return tables.batch(statements);
    },
  };
  return {
    listing: db,
    placeOf: () => name,
    data: () => db,
    commit: (_, writes) =>
      compareAndSet(db, [...writeData(writes), ...writeListing(changesOf(writes))]),
    format: () => formatOf(tables),
    migrate: migrateTables,
  };
}

export function objectStore(env: Env, name: string): Store {
  const index = () => env.INDEXES.getByName(name);
  async function ask<T>(place: string, request: TreeRequest): Promise<T> {
    const init = { method: "POST", body: JSON.stringify(request) };
    return (await env.TREES.getByName(place).fetch("https://tree", init)).json<T>();
  }
  return {
    listing: { batch: (statements) => index().batch(statements) },
    placeOf: (key) => `${name}/${key.split(":")[0]}`,
    data: (place) => ({ batch: (read) => ask(place, { read }) }),
    commit: (place, writes) => ask(place, { writes, store: name }),
    format: () => index().format(),
    migrate: () => index().migrate(),
  };
}
