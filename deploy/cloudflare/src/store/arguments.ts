// The shapes of what the store's operations take.

import * as v from "valibot";

/** A key, a name or an indexed value. */
export const Name = v.pipe(v.string(), v.maxLength(20_000), v.regex(/^[ -~]*$/));

/** Bytes as base64, which is also how they are stored: D1 would send each byte as a number. */
const Data = v.pipe(v.string(), v.regex(/^[\w+/=]*$/));

/** Microseconds since the epoch, as text, since they can exceed the integers of JavaScript. */
export const Time = v.pipe(v.string(), v.regex(/^-?\d{1,19}$/));

export const Limit = v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(250));

export const Keys = v.pipe(v.array(Name), v.maxLength(500));

const Index = v.object({
  app: Name,
  agent: Name,
  status: Name,
  owner: Name,
  position: Name,
  updated_at: Time,
  due_at: v.nullable(Time),
});
export type Index = v.InferOutput<typeof Index>;

export const Write = v.object({
  key: Name,
  /** The revision that it must have, or null if it must not exist. */
  expected: v.nullable(Name),
  /** Null deletes it. */
  put: v.nullable(
    v.object({
      revision: Name,
      record: Data,
      /** Null keeps it out of listings. */
      index: v.nullable(Index),
      /** Collection, name and data. Null removes the item. */
      items: v.array(v.tuple([v.pipe(Name, v.nonEmpty()), Name, v.nullable(Data)])),
    }),
  ),
});
export type Write = v.InferOutput<typeof Write>;

/** The items of one collection with `start <= name < stop`, or only those of them in `names`. */
export const Items = v.object({
  key: Name,
  collection: Name,
  start: Name,
  stop: v.nullable(Name),
  names: v.nullable(v.pipe(v.array(Name), v.maxLength(2000))),
});
export type Items = v.InferOutput<typeof Items>;

export const Query = v.object({
  limit: Limit,
  before: v.nullable(Name),
  app: v.nullable(Name),
  agent: v.nullable(Name),
  status: v.nullable(Name),
  owner: v.nullable(Name),
  updated_before: v.nullable(Time),
  updated_since: v.nullable(Time),
});
export type Query = v.InferOutput<typeof Query>;

const Terms = v.array(v.pipe(v.string(), v.regex(/^\w+$/)));

export const Match = v.object({ tags: Terms, words: Terms, fragment: Name });
export type Match = v.InferOutput<typeof Match>;

/** A search document, with the session that it was made from. */
export const Document = v.object({
  key: Name,
  position: Name,
  revision: Name,
  sequence: v.pipe(v.number(), v.integer()),
  label: Name,
  covered: v.string(),
  terms: v.string(),
});
export type Document = v.InferOutput<typeof Document>;
