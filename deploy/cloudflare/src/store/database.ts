// Runs SQL in the same way on D1 and in a Durable Object, within their hosted limits.

export type Value = string | number | null;
export type Row = Record<string, Value>;

export interface Statement {
  sql: string;
  values?: Value[];
}

export interface Database {
  /** Runs the statements as one transaction, and gives the rows of each. */
  batch(statements: Statement[]): Promise<Row[][]>;
}

/** How long a parameter grows before it is split. A string or a row may have 2,000,000 bytes. */
const PARAMETER_LENGTH = 1_500_000;

/** The bytes after which a read starts on no further value. Its caller asks for the rest. */
export const PAGE_BYTES = 8_000_000;

/** One store in a D1 database. The store's name is a prefix of its tables' names. */
export function inD1(d1: D1Database, store: string): Database {
  const prepare = ({ sql, values = [] }: Statement) =>
    d1.prepare(sql.replace(/\bhelix_\w+/g, (table) => `"${store}/${table}"`)).bind(...values);
  return {
    batch: async (statements) =>
      (await d1.batch<Row>(statements.map(prepare))).map(({ results }) => results),
  };
}

/** The database of a Durable Object. */
export function inObject(storage: DurableObjectStorage): Database {
  const run = ({ sql, values = [] }: Statement) => storage.sql.exec<Row>(sql, ...values).toArray();
  return { batch: async (statements) => storage.transactionSync(() => statements.map(run)) };
}

export async function select(db: Database, ...statements: Statement[]): Promise<Row[]> {
  return statements.length ? (await db.batch(statements)).flat() : [];
}

/**
 * Statements that run `sql` with `rows` as the table `given`. Its own parameters start at `?2`.
 *
 * The rows travel as JSON, since a statement has at most 100 parameters, and an invocation at most
 * 1,000 statements.
 */
export function withRows(rows: Row[], sql: string, ...values: Value[]): Statement[] {
  const columns = Object.keys(rows[0] ?? {}).map((name, n) => `value ->> ${n} AS ${name}`);
  const groups: string[][] = [];
  let length = Number.POSITIVE_INFINITY;
  for (const row of rows) {
    const json = JSON.stringify(Object.values(row));
    if (length + json.length > PARAMETER_LENGTH) {
      groups.push([]);
      length = 0;
    }
    groups.at(-1)?.push(json);
    length += json.length + 1;
  }
  return groups.map((group) => ({
    sql: `WITH given AS (SELECT ${columns.join(", ")} FROM json_each(?1)) ${sql}`,
    values: [`[${group.join(",")}]`, ...values],
  }));
}

const CONFLICT = "CHECK constraint failed: changed_meanwhile";

/**
 * Runs a batch, and gives false if it was undone because it put a row in `helix_conflicts`.
 *
 * An update that matches no row doesn't abort a batch. That table's constraint, which no row meets,
 * does. Any other error leaves the outcome unknown, and is thrown.
 */
export async function compareAndSet(db: Database, statements: Statement[]): Promise<boolean> {
  try {
    await db.batch(statements);
    return true;
  } catch (error) {
    if (String(error).includes(CONFLICT)) return false;
    throw error;
  }
}
