// Lets a test break a space's store inside the Worker, with the operations of the group `faults`.

const losing = new Set();
const cutOff = new Set();
const heldUpdates = new Map();
const delays = new Map();
const rowsRead = new Map();

export const FAULTS = {
  /** The next commit of a session lands in D1, or in the index, and the Worker gets an error for it. */
  lose_acknowledgement: (space) => void losing.add(space),
  is_losing: (space) => losing.has(space),

  /** Trees get errors from the index. The last update that failed is held, as if on its way. */
  cut_off_index: (space) => void cutOff.add(space),
  reconnect_index: (space) => void cutOff.delete(space),
  deliver_held_update: (space, env) =>
    env.INDEXES.getByName(space).update(...heldUpdates.get(space)),

  /** The index's next update is slow to arrive, and its tree waits for the answer. */
  delay_update: (space) => void delays.set(space, "wanted"),
  is_delaying: (space) => delays.get(space) === "begun",
  end_delay: (space) => void delays.delete(space),

  /** A new instance takes over a tree's storage while the old one runs on, as after a partition. */
  replace_tree: (space, env, { tree }) => env.TREES.getByName(`${space}/${tree}`).replace(),

  /** Runs `times` copies of a statement, so that the limits can be seen to hold. */
  async run_in_d1(_, env, { sql, values, times }) {
    await env.DB.batch(Array(times).fill(env.DB.prepare(sql).bind(...values)));
  },
  async run_in_index(space, env, { sql, values }) {
    await env.INDEXES.getByName(space).batch([{ sql, values }]);
  },

  /** How many rows D1 has read for the space, which is what it bills. */
  rows_read: (space) => rowsRead.get(space),

  /** The tables that a tree's object has. */
  tables_of_tree: (space, env, { tree }) => env.TREES.getByName(`${space}/${tree}`).tables(),
};

export function faultyD1(d1, space) {
  return {
    ...d1,
    async batch(statements) {
      const outcomes = await d1.batch(statements);
      const read = outcomes.reduce((sum, { meta }) => sum + meta.rows_read, 0);
      rowsRead.set(space, (rowsRead.get(space) ?? 0) + read);
      const isCommit = statements.some(({ sql }) => /INSERT INTO \S*helix_listing/.test(sql));
      if (isCommit && losing.delete(space)) throw new Error("Network connection lost.");
      return outcomes;
    },
  };
}

export function faultyIndex(Index) {
  return class extends Index {
    async update(tree, expected, changes) {
      const space = changes[0].store;
      if (cutOff.has(space)) {
        heldUpdates.set(space, [tree, expected, changes]);
        throw new Error("Network connection lost.");
      }
      if (delays.get(space) === "wanted") {
        delays.set(space, "begun");
        while (delays.has(space)) await scheduler.wait(10);
      }
      const outcome = await super.update(tree, expected, changes);
      if (outcome.isApplied && losing.delete(space)) throw new Error("Network connection lost.");
      return outcome;
    }
  };
}

export function inspectableTree(Tree) {
  return class extends Tree {
    replace() {
      this.successor = new Tree(this.ctx, this.env);
    }

    fetch(request) {
      return this.successor?.fetch(request) ?? super.fetch(request);
    }

    tables() {
      const sql = "SELECT name FROM sqlite_master WHERE name LIKE 'helix%' AND type = 'table'";
      return this.ctx.storage.sql.exec(sql).toArray();
    }
  };
}
