// A workflow's state, and how a worker's commands and a call's failure change it. It does no I/O.

import type { Answer, Start, Status } from "./commands";
import type { Worker } from "./task_queue";

const FIRST_BACKOFF = 100;
const LONGEST_BACKOFF = 30_000;

export interface State extends Omit<Status, "worker">, Pick<Start, "id" | "kind"> {
  space: string;
  /** What it is doing. `queued` is a wait for a worker. */
  phase: "ready" | "calling" | "sleep" | "wait" | "queued";
  /** When the phase is over at the latest, in Unix milliseconds. */
  due: number;
  /** The number of the latest call. */
  ticket: number;
  /** Whether a wake-up has come that no `wait` has taken yet. */
  hasWakeUp: boolean;
  /** The worker that was called last. */
  worker?: Worker;
  /** The workers that have failed the present call, since it last waited for one. */
  failed: string[];
  /** How often the present call has failed, and how often it has waited for a worker. */
  failures: number;
  backoffs: number;
}

export function initial(space: string, { id, kind, queue, at }: Start): State {
  const progress = { ticket: 0, hasWakeUp: false };
  const retries = { failed: [], failures: 0, backoffs: 0 };
  return { space, id, kind, queue, phase: "sleep", due: (at ?? 0) * 1000, ...progress, ...retries };
}

/** Ends a pause that is over. False while there is still time to wait. */
export function endPause(state: State, now: number): boolean {
  if (state.phase === "wait" && state.hasWakeUp) {
    state.hasWakeUp = false;
  } else if (state.phase !== "calling" && state.due > now) {
    return false;
  }
  state.phase = "ready";
  state.due = now;
  return true;
}

/** Carries out any command but `end`. */
export function obey(state: State, answer: Answer, now: number): void {
  const { command, retrying } = answer;
  Object.assign(state, { retrying, failed: [], failures: 0, backoffs: 0 });
  if (command.do === "run") {
    if (command.queue && command.queue !== state.queue) {
      state.queue = command.queue;
      state.worker = undefined;
    }
    state.phase = "ready";
    state.due = now;
  } else if (command.do !== "end") {
    state.phase = command.do;
    state.due = now + command.seconds * 1000;
  }
}

/** The call is to be made again at once, to a worker that hasn't failed it. */
export function failCall(state: State, problem: string, now: number): void {
  if (!state.worker) return;
  state.failures += 1;
  state.failed.push(state.worker.id);
  const last_error = `The worker ${state.worker.id} at ${new URL(state.worker.url).host} ${problem}.`;
  state.retrying = { name: "The call to a worker", attempt: state.failures + 1, last_error };
  state.worker = undefined;
  state.phase = "ready";
  state.due = now;
}

/** No worker is left to try. After a pause, each gets another chance. */
export function backOff(state: State, now: number): void {
  state.phase = "queued";
  state.due = now + Math.min(FIRST_BACKOFF * 2 ** state.backoffs, LONGEST_BACKOFF);
  state.backoffs += 1;
  state.failed = [];
  state.worker = undefined;
}
