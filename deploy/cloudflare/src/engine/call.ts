// Posts one call to a Python worker.

import * as v from "valibot";
import type { Env } from "../env";
import { Answer, CALL_TIMEOUT, type Call } from "./commands";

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
  const timer = setTimeout(() => abort.abort(), CALL_TIMEOUT);
  try {
    const response = await fetch(url, {
      method: "POST",
      headers: {
        Authorization: `Bearer ${env.HELIX_TOKEN?.trim()}`,
        "Content-Type": "application/json",
      },
      body: JSON.stringify(call),
      redirect: "manual", // The token would follow.
      signal: abort.signal,
    });
    const text = await response.text();
    if (response.status !== 200) {
      return { ticket, problem: `answered with HTTP ${response.status}` };
    }
    const answer = v.safeParse(v.pipe(v.string(), v.parseJson(), Answer), text);
    if (answer.success) return { ticket, answer: answer.output };
    return { ticket, problem: "gave an answer that this release of the Worker can't read" };
  } catch {
    return { ticket, problem: "did not answer" };
  } finally {
    clearTimeout(timer);
  }
}
