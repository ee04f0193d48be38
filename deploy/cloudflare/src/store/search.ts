// The statements of the search index: each session's label in the listing, and its terms.

import type { Document, Match, Query } from "./arguments";
import { type Database, PAGE_BYTES, select, withRows } from "./database";
import { listSessions } from "./listing";

export function listStale(db: Database, limit: number) {
  return select(db, {
    sql: "SELECT key FROM helix_listing WHERE is_stale LIMIT ?",
    values: [limit],
  });
}

/** A page of these sessions in the order of their keys, each with its document if it has one. */
export function readDocuments(db: Database, keys: string[]) {
  return select(db, {
    sql: `SELECT key, position, revision, record, sequence, label, covered, terms, has_more FROM (
            SELECT *, sum(terms_size) OVER (ORDER BY key) - terms_size AS bytes_before,
              sum(terms_size) OVER () >= ${PAGE_BYTES} AS has_more
            FROM helix_listing WHERE key IN (SELECT value FROM json_each(?))
          ) s LEFT JOIN helix_terms t ON t.rowid = s.id
          WHERE bytes_before < ${PAGE_BYTES} ORDER BY key`,
    values: [JSON.stringify(keys)],
  });
}

/** Stores each document, unless its session is gone or has a later one. */
export async function writeDocuments(db: Database, documents: Document[]) {
  const isNewer = `s.key = given.key AND s.position = given.position
                   AND (s.sequence IS NULL OR s.sequence < given.sequence)`;
  const labels = documents.map(({ terms, covered: _, ...rest }) => ({
    ...rest,
    size: terms.length,
  }));
  await select(
    db,
    ...withRows(
      documents,
      `INSERT OR REPLACE INTO helix_terms (rowid, terms, covered)
       SELECT id, terms, covered FROM given CROSS JOIN helix_listing s ON ${isNewer}`,
    ),
    ...withRows(
      labels,
      `UPDATE helix_listing AS s SET sequence = given.sequence, label = given.label, terms_size = size
       FROM given WHERE s.key IN (SELECT key FROM given) AND ${isNewer}`,
    ),
    ...withRows(
      documents.map(({ key, revision }) => ({ key, revision })),
      `UPDATE helix_listing SET is_stale = 0
       WHERE id IN (SELECT id FROM given CROSS JOIN helix_listing USING (key, revision))`,
    ),
  );
}

/** The sessions that have all the tags, and either all the words or the fragment. */
export function find(db: Database, query: Query, { tags, words, fragment }: Match) {
  const hasAll = "id IN (SELECT rowid FROM helix_terms(?))";
  const wanted = [words, tags].filter((terms) => terms.length);
  return listSessions(db, query, {
    sql: `(instr(label, ?) OR ${words.length ? hasAll : "false"})
          AND ${tags.length ? hasAll : "true"}`,
    values: [fragment, ...wanted.map((terms) => terms.map((term) => `"${term}"`).join(" "))],
  });
}
