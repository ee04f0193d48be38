// The statements that write and read what a session has: its revision, its record and its items.

import type { Items, Write } from "./arguments";
import { type Database, PAGE_BYTES, type Row, type Statement, select, withRows } from "./database";

const CHUNK_LENGTH = 700_000;
const PAGE_ITEMS = 2000;

/** A record is stored as an item whose collection and name are empty. */
const RECORD = ["", ""] as const;

/** The statements of a commit, for `compareAndSet`. */
export function writeData(writes: Write[]): Statement[] {
  const deleted = writes.flatMap(({ key, put }) => (put ? [] : [{ key }]));
  const items = writes.flatMap(({ key, put }) =>
    (put ? [[...RECORD, put.record] as const, ...put.items] : []).map(
      ([collection, name, data]) => ({ item: { key, collection, name }, data }),
    ),
  );
  return [
    ...withRows(
      writes.map(({ key, expected }) => ({ key, expected })),
      `INSERT INTO helix_conflicts SELECT key FROM given
       WHERE expected IS NOT (SELECT revision FROM helix_revisions r WHERE r.key = given.key)`,
    ),
    ...withRows(deleted, "DELETE FROM helix_revisions WHERE key IN given"),
    ...withRows(deleted, "DELETE FROM helix_chunks WHERE key IN given"),
    ...withRows(
      writes.flatMap(({ key, put }) => (put ? [{ key, revision: put.revision }] : [])),
      "INSERT OR REPLACE INTO helix_revisions SELECT * FROM given",
    ),
    ...withRows(
      items.map(({ item }) => item),
      `DELETE FROM helix_chunks WHERE rowid IN (
         SELECT c.rowid FROM given CROSS JOIN helix_chunks c USING (key, collection, name)
       )`,
    ),
    ...withRows(
      items.flatMap(({ item, data }) => (data === null ? [] : chunksOf(item, data))),
      "INSERT INTO helix_chunks SELECT * FROM given",
    ),
  ];
}

function chunksOf(item: Row, data: string): Row[] {
  return Array.from({ length: Math.ceil(data.length / CHUNK_LENGTH) || 1 }, (_, chunk) => ({
    ...item,
    chunk,
    size: data.length,
    data: data.slice(chunk * CHUNK_LENGTH, (chunk + 1) * CHUNK_LENGTH),
  }));
}

export async function load(db: Database, key: string) {
  const chunks = await select(db, {
    sql: `SELECT revision, data FROM helix_revisions JOIN helix_chunks USING (key)
          WHERE key = ? AND collection = ? AND name = ? ORDER BY chunk`,
    values: [key, ...RECORD],
  });
  if (!chunks[0]) return null;
  return { revision: chunks[0].revision, record: chunks.map(({ data }) => data).join("") };
}

/** A page of whole items in the order of their names, and whether there may be more. */
export async function readItems(db: Database, { key, collection, start, stop, names }: Items) {
  const isNamed = names ? "name IN (SELECT value FROM json_each(?5))" : "?5 IS NULL";
  const chunks = await select(db, {
    sql: `SELECT name, data FROM (
            SELECT name, sum(size) OVER (ORDER BY name) - size AS bytes_before FROM (
              SELECT name, size FROM helix_chunks
              WHERE key = ?1 AND collection = ?2 AND chunk = 0 AND ${isNamed}
                AND name >= ?3 AND name < coalesce(?4, char(127))
              ORDER BY name LIMIT ${PAGE_ITEMS}
            )
          ) CROSS JOIN helix_chunks USING (name)
          WHERE key = ?1 AND collection = ?2 AND bytes_before < ${PAGE_BYTES} ORDER BY name, chunk`,
    values: [key, collection, start, stop, names && JSON.stringify(names)],
  });
  const items = joined(chunks, "name");
  const bytes = items.reduce((sum, [, data]) => sum + data.length, 0);
  return { items, has_more: items.length === PAGE_ITEMS || bytes >= PAGE_BYTES };
}

/** One item of each of several sessions, by key. */
export async function readItemOfEach(db: Database, keys: string[], item: [string, string]) {
  const sql = `SELECT key, data FROM helix_chunks
               WHERE key IN given AND collection = ?2 AND name = ?3 ORDER BY key, chunk`;
  const given = keys.map((key) => ({ key }));
  return joined(await select(db, ...withRows(given, sql, ...item)), "key");
}

function joined(chunks: Row[], by: string): [string, string][] {
  const values = new Map<string, string>();
  for (const chunk of chunks) {
    const id = String(chunk[by]);
    values.set(id, (values.get(id) ?? "") + chunk.data);
  }
  return [...values];
}
