// The operations of a store. D1 and Durable Objects offer the same ones.

import * as v from "valibot";
import type { Env } from "../env";
import { type Operation, operation, Refusal } from "../operation";
import { Document, Items, Keys, Limit, Match, Name, Query, Time, Write } from "./arguments";
import { load, readItemOfEach, readItems } from "./data";
import { listDue, listSessions, nextDue, revisions } from "./listing";
import { FORMAT } from "./schema";
import { find, listStale, readDocuments, writeDocuments } from "./search";
import { d1Store, objectStore, type Store } from "./stores";

export const d1Operations = operationsOf(d1Store);
export const objectOperations = operationsOf(objectStore);

function operationsOf(storeIn: (env: Env, space: string) => Store): Record<string, Operation> {
  const taking = <Fields extends v.ObjectEntries>(
    fields: Fields,
    run: (store: Store, args: v.InferOutput<v.ObjectSchema<Fields, undefined>>) => unknown,
  ) => operation(v.object(fields), (args, { env, space }) => run(storeIn(env, space), args));

  return {
    format: taking({}, async (store) => ({ found: await store.format(), known: FORMAT })),
    migrate: taking({}, (store) => store.migrate()),

    commit: taking({ writes: v.array(Write) }, commit),
    load: taking({ key: Name }, (store, { key }) => load(store.data(store.placeOf(key)), key)),
    read_items: taking(Items.entries, (store, items) =>
      readItems(store.data(store.placeOf(items.key)), items),
    ),
    read_item_of_each: taking({ keys: Keys, item: v.tuple([Name, Name]) }, async (store, args) => {
      const reads = [...Map.groupBy(args.keys, store.placeOf)].map(([place, keys]) =>
        readItemOfEach(store.data(place), keys, args.item),
      );
      return (await Promise.all(reads)).flat();
    }),

    list_sessions: taking(Query.entries, (store, query) => listSessions(store.listing, query)),
    list_due: taking(
      { app: Name, now: Time, after: v.tuple([Time, Name]), limit: Limit },
      (store, { app, now, after, limit }) => listDue(store.listing, app, now, after, limit),
    ),
    next_due: taking({ apps: Keys }, (store, { apps }) => nextDue(store.listing, apps)),
    revisions: taking({ keys: Keys }, (store, { keys }) => revisions(store.listing, keys)),

    list_stale: taking({ limit: Limit }, (store, { limit }) => listStale(store.listing, limit)),
    read_documents: taking({ keys: Keys }, (store, { keys }) => readDocuments(store.listing, keys)),
    write_documents: taking({ documents: v.array(Document) }, (store, { documents }) =>
      writeDocuments(store.listing, documents),
    ),
    find: taking({ ...Query.entries, match: Match }, (store, { match, ...query }) =>
      find(store.listing, query, match),
    ),
  };
}

function commit(store: Store, { writes }: { writes: Write[] }) {
  const [place, another] = new Set(writes.map(({ key }) => store.placeOf(key)));
  if (another) throw new Refusal(400, "A commit can't span two trees.");
  return place === undefined || store.commit(place, writes);
}
