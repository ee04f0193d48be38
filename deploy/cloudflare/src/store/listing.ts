// The statements that keep and read the listing: a row for each session, with what finds it.

import type { Index, Query, Write } from "./arguments";
import { type Database, type Statement, select, type Value, withRows } from "./database";

/** The listing has no copy of a longer record, so that a page stays small. Its reader loads it. */
const COPIED_LENGTH = 48_000;

/** What a commit does to one session's row. Null removes it. */
export interface Change {
  key: string;
  row: (Index & { revision: string; record: string | null }) | null;
}

export function changesOf(writes: Write[]): Change[] {
  return writes.flatMap(({ key, put }): Change[] => {
    if (!put) return [{ key, row: null }];
    const record = put.record.length > COPIED_LENGTH ? null : put.record;
    return put.index ? [{ key, row: { ...put.index, revision: put.revision, record } }] : [];
  });
}

/** These statements are safe to repeat. They also make each session stale, for the search. */
export function writeListing(changes: Change[]): Statement[] {
  const removed = changes.flatMap(({ key, row }) => (row ? [] : [{ key }]));
  const columns = "key, revision, app, agent, status, owner, position, updated_at, due_at, record";
  return [
    ...withRows(
      removed,
      "DELETE FROM helix_terms WHERE rowid IN (SELECT id FROM helix_listing WHERE key IN given)",
    ),
    ...withRows(removed, "DELETE FROM helix_listing WHERE key IN given"),
    ...withRows(
      changes.flatMap(({ key, row }) => (row ? [{ key, ...row }] : [])),
      `INSERT INTO helix_listing (${columns}) SELECT ${columns} FROM given WHERE true
       ON CONFLICT (key) DO UPDATE SET
         is_stale = 1, (${columns}) = (${columns.replace(/\w+/g, "excluded.$&")})`,
    ),
  ];
}

/** The rows that match `query`, and the condition `also`, highest position first. */
export function listSessions(db: Database, query: Query, also: Statement = { sql: "true" }) {
  const filters: [string, Value][] = [
    ["position < ?", query.before],
    ["app = ?", query.app],
    ["agent = ?", query.agent],
    ["status = ?", query.status],
    ["owner = ?", query.owner],
    ["updated_at < ?", query.updated_before],
    ["updated_at >= ?", query.updated_since],
  ];
  const given = filters.filter(([, value]) => value !== null);
  return select(db, {
    sql: `SELECT key, position, revision, record FROM helix_listing
          WHERE ${[...given.map(([test]) => test), also.sql].join(" AND ")}
          ORDER BY position DESC LIMIT ?`,
    values: [...given.map(([, value]) => value), ...(also.values ?? []), query.limit],
  });
}

/** The rows that are due by `now`, longest due first, after the one with this time and key. */
export function listDue(db: Database, app: string, now: string, after: Value[], limit: number) {
  return select(db, {
    sql: `SELECT key, CAST(due_at AS TEXT) AS due, revision, record FROM helix_listing
          WHERE app = ? AND due_at <= ? AND (due_at, key) > (?, ?) ORDER BY due_at, key LIMIT ?`,
    values: [app, now, ...after, limit],
  });
}

/** The earliest time at which each app has something due. */
export function nextDue(db: Database, apps: string[]) {
  const sql = `SELECT app, CAST((
                 SELECT min(due_at) FROM helix_listing WHERE app = given.app AND due_at IS NOT NULL
               ) AS TEXT) AS due FROM given`;
  const given = apps.map((app) => ({ app }));
  return select(db, ...withRows(given, sql));
}

export function revisions(db: Database, keys: string[]) {
  const given = keys.map((key) => ({ key }));
  return select(
    db,
    ...withRows(given, "SELECT key, revision FROM helix_listing WHERE key IN given"),
  );
}
