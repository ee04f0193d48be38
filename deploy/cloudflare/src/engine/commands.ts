// What a driver and a Python worker say to each other.
// helix_temporal/engine/cloudflare/commands.py has the same types, and says what they mean.

import * as v from "valibot";

/** Milliseconds for which a driver waits for an answer: the workers' `HOLD`, and ten seconds. */
export const CALL_TIMEOUT = 30_000;
/** For an input, and for a cursor. Each is a row of an object's storage, which takes 2 MB. */
const MAX_BYTES = 1_000_000;

export const Name = v.pipe(v.string(), v.nonEmpty(), v.maxBytes(1000));
const Seconds = v.pipe(v.number(), v.finite());

export const Start = v.object({
  id: Name,
  kind: v.picklist(["turn", "timer", "call"]),
  queue: Name,
  input: v.pipe(v.string(), v.maxBytes(MAX_BYTES)),
  at: v.nullish(Seconds),
});
export type Start = v.InferOutput<typeof Start>;

export interface Call extends Omit<Start, "at"> {
  cursor: string | null;
}

const Retrying = v.object({ name: v.string(), attempt: v.number(), last_error: v.string() });
export type Retrying = v.InferOutput<typeof Retrying>;

export const Answer = v.object({
  cursor: v.nullish(v.string(), null),
  command: v.variant("do", [
    v.object({ do: v.literal("run"), queue: v.nullish(Name) }),
    v.object({ do: v.picklist(["sleep", "wait"]), seconds: Seconds }),
    v.object({
      do: v.literal("end"),
      how: v.optional(v.picklist(["completed", "failed"]), "completed"),
      result: v.nullish(v.string()),
    }),
  ]),
  start: v.optional(v.array(Start), []),
  retrying: v.nullish(Retrying),
});
export type Answer = v.InferOutput<typeof Answer>;

export interface Status {
  queue: string;
  ended?: "completed" | "failed" | "terminated";
  result?: string | null;
  worker?: string;
  retrying?: Retrying | null;
}

export const Announcement = v.object({
  queue: Name,
  worker: Name,
  url: v.pipe(v.string(), v.check(keepsTokenSecret)),
  seconds: v.pipe(Seconds, v.minValue(0)),
});
export type Announcement = v.InferOutput<typeof Announcement>;

/** Whether an answer's cursor and result can be stored. */
export function fits({ cursor, command }: Answer): boolean {
  const kept = command.do === "end" ? command.result : cursor;
  return new TextEncoder().encode(kept ?? "").length <= MAX_BYTES;
}

function keepsTokenSecret(text: string): boolean {
  const url = URL.parse(text);
  const isLoopback = /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url?.hostname ?? "");
  return url?.protocol === "https:" || (url?.protocol === "http:" && isLoopback);
}
