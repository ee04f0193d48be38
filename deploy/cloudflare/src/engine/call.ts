// Posts one call to a Python worker, or checks that its URL leads to it.

import * as v from "valibot";
import type { Env } from "../env";
import { type Announcement, Answer, CALL_TIMEOUT, type Call } from "./commands";

const PROBE_TIMEOUT = 5000;

/** A call for a driver to make. Only the outcome of a workflow's latest ticket counts. */
export interface Order {
  ticket: number;
  url: string;
  call: Call;
}

export type Outcome = { ticket: number } & ({ answer: Answer } | { problem: string });

/** Never throws. A problem quotes nothing that the worker said, since that may be a user's text. */
export async function callWorker(
  env: Env,
  { ticket, url, call }: Order,
  abort = new AbortController(),
): Promise<Outcome> {
  const said = await ask(env, url, call, CALL_TIMEOUT, abort);
  if ("problem" in said) return { ticket, ...said };
  const answer = v.safeParse(v.pipe(v.string(), v.parseJson(), Answer), said.text);
  if (answer.success) return { ticket, answer: answer.output };
  return { ticket, problem: "gave an answer that this release of the Worker can't read" };
}

/** What is wrong with a worker's URL, or `null` if it leads to that worker. */
export async function probe(env: Env, { url, worker }: Announcement): Promise<string | null> {
  const said = await ask(env, url, null, PROBE_TIMEOUT);
  if ("problem" in said) return said.problem;
  return said.text === worker ? null : "leads to another worker or site";
}

async function ask(
  env: Env,
  url: string,
  call: Call | null,
  timeout: number,
  abort = new AbortController(),
): Promise<{ text: string } | { problem: string }> {
  const timer = setTimeout(() => abort.abort(), timeout);
  try {
    const response = await fetch(url, {
      method: call ? "POST" : "GET",
      headers: {
        Authorization: `Bearer ${env.HELIX_TOKEN?.trim()}`,
        "Content-Type": "application/json",
      },
      body: call && JSON.stringify(call),
      cache: "no-store",
      redirect: "manual", // The token would follow.
      signal: abort.signal,
    });
    const text = await response.text();
    if (response.status === 200) return { text };
    return { problem: `answered with HTTP ${response.status}` };
  } catch {
    return { problem: "did not answer" };
  } finally {
    clearTimeout(timer);
  }
}
