// The tables, and the migrations that make them. Never edit a released migration: add one.

import { type Database, select } from "./database";

/** D1 has `data` and `listing`. Durable Objects divide them, and each side adds a table. */
export type Part = "data" | "listing" | "tree" | "index";

type Migration = Partial<Record<Part | "all", string[]>>;

const MIGRATIONS: Migration[] = [
  {
    all: ["CREATE TABLE helix_conflicts (key TEXT, CONSTRAINT changed_meanwhile CHECK (0))"],
    data: [
      "CREATE TABLE helix_revisions (key TEXT PRIMARY KEY, revision TEXT NOT NULL) WITHOUT ROWID",
      // `size` is that of the whole value, of which `data` is one chunk.
      `CREATE TABLE helix_chunks (
        key TEXT NOT NULL, collection TEXT NOT NULL, name TEXT NOT NULL, chunk INTEGER NOT NULL,
        size INTEGER NOT NULL, data TEXT NOT NULL, PRIMARY KEY (key, collection, name, chunk)
      )`,
    ],
    listing: [
      // `sequence`, `label` and `terms_size` are of the session's search document, once it has one.
      `CREATE TABLE helix_listing (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, revision TEXT NOT NULL,
        app TEXT NOT NULL, agent TEXT NOT NULL, status TEXT NOT NULL, owner TEXT NOT NULL,
        position TEXT NOT NULL, updated_at INTEGER NOT NULL, due_at INTEGER,
        is_stale INTEGER NOT NULL DEFAULT 1, sequence INTEGER, label TEXT,
        terms_size INTEGER NOT NULL DEFAULT 0, record TEXT
      )`,
      "CREATE INDEX helix_by_position ON helix_listing (position)",
      "CREATE INDEX helix_by_status ON helix_listing (status, position)",
      "CREATE INDEX helix_by_owner ON helix_listing (owner, position)",
      "CREATE INDEX helix_due ON helix_listing (app, due_at, key) WHERE due_at IS NOT NULL",
      "CREATE INDEX helix_stale ON helix_listing (key) WHERE is_stale",
      // Its rowid is the id in the listing.
      `CREATE VIRTUAL TABLE helix_terms USING fts5 (
        terms, covered UNINDEXED, tokenize = "ascii tokenchars '_'", detail = none, columnsize = 0
      )`,
    ],
    tree: ["CREATE TABLE helix_outbox (change TEXT NOT NULL)"],
    index: ["CREATE TABLE helix_trees (tree TEXT PRIMARY KEY, updates INTEGER) WITHOUT ROWID"],
  },
];

/** The format that this Worker writes. */
export const FORMAT = MIGRATIONS.length;

/** The format of a database, or 0 if it has no tables yet. */
export async function formatOf(db: Database): Promise<number> {
  try {
    const [row] = await select(db, { sql: "SELECT max(version) AS format FROM helix_migrations" });
    return Number(row?.format);
  } catch (error) {
    if (String(error).includes("no such table")) return 0;
    throw error;
  }
}

/** Runs the migrations that a database lacks, in one transaction. Any number may try at once. */
export async function migrate(db: Database, ...parts: Part[]): Promise<void> {
  const found = await formatOf(db);
  if (found > FORMAT) {
    throw new Error(`The store has format ${found}, and this Worker reads up to ${FORMAT}.`);
  }
  if (found === FORMAT) return;
  const statements = MIGRATIONS.slice(found).flatMap((migration, n) => [
    `INSERT INTO helix_migrations VALUES (${found + n + 1})`,
    ...(migration.all ?? []),
    ...parts.flatMap((part) => migration[part] ?? []),
  ]);
  statements.unshift("CREATE TABLE IF NOT EXISTS helix_migrations (version INTEGER PRIMARY KEY)");
  try {
    await db.batch(statements.map((sql) => ({ sql })));
  } catch (error) {
    if ((await formatOf(db)) !== FORMAT) throw error;
  }
}
