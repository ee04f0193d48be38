// Enforces the limits of hosted D1 and Durable Objects, most of which the local runtime lacks.

const LIMITS = {
  "bytes in a row": 2_000_000,
  "bytes in a statement": 100_000,
  "parameters": 100,
  "queries in an invocation": 1000,
};

function check(what, amount) {
  if (amount > LIMITS[what]) throw new Error(`Over the hosted limit: ${amount} ${what}`);
}

const bytesOf = (values) =>
  values.reduce((sum, value) => sum + new TextEncoder().encode(String(value)).length, 0);

/** A row is no larger than the parameters that it was made from, or is seen when it is read. */
function checkStatement(sql, values) {
  check("bytes in a statement", bytesOf([sql]));
  check("parameters", values.length);
  check("bytes in a row", bytesOf(values));
}

function checkRows(rows) {
  for (const row of rows) check("bytes in a row", bytesOf(Object.values(row)));
}

/** A D1 binding for one invocation. It has only the methods that can't get round the checks. */
export function limitedD1(d1) {
  let queries = 0;
  return {
    prepare: (sql) => ({ bind: (...values) => ({ sql, values }) }),
    async batch(statements) {
      queries += statements.length;
      check("queries in an invocation", queries);
      for (const { sql, values } of statements) checkStatement(sql, values);
      const outcomes = await d1.batch(statements.map((s) => d1.prepare(s.sql).bind(...s.values)));
      for (const { results } of outcomes) checkRows(results);
      return outcomes;
    },
  };
}

/** A Durable Object's class, whose SQL is checked. */
export function limitedObject(Class) {
  return class extends Class {
    constructor(ctx, env) {
      const { sql } = ctx.storage;
      const exec = Object.getPrototypeOf(sql).exec;
      sql.exec = (text, ...values) => {
        checkStatement(text, values);
        return exec.call(sql, text, ...values);
      };
      super(ctx, env);
    }
  };
}
