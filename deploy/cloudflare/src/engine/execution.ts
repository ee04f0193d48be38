// One workflow: stores its state and cursor, and tells its driver what to do next.
//
// The driver is a Workflow instance, or this object's own alarm. Either asks `next` for an order,
// makes the call, and reports the outcome. So a driver can be replaced at any time: when it has
// made its share of calls, when its worker is dead, or when it has fallen silent. The alarm of a
// workflow that an instance drives is what notices the silence.

import { DurableObject } from "cloudflare:workers";
import type { Env } from "../env";
import { Refusal } from "../operation";
import { callWorker, type Order, type Outcome } from "./call";
import { type Answer, CALL_TIMEOUT, fits, type Start, type Status } from "./commands";
import { WAKE_EVENT } from "./instance";
import { backOff, endPause, failCall, initial, obey, type State } from "./interpreter";
import { Objects } from "./objects";

/** How late an instance may be before another takes its place. */
const GRACE = 10_000;
/** For how long an ended workflow is kept, and so its id can't be used again. */
const RETENTION = 3 * 24 * 3600_000;
/** An alarm may run for 15 minutes, and each call for 30 seconds. */
const CALLS_PER_ALARM = 25;
const DELETES_AT_ONCE = 100;

/** Make a call, pause until a time, or stop. */
export type Next = Order | { until: number } | null;

interface Stored extends State {
  /** The number of the present driver. No other gets an order. */
  driver: number;
  /** What its instances' ids start with. It has none if the alarm drives it. */
  instances?: string;
}

export class Execution extends DurableObject<Env> {
  readonly #kv = this.ctx.storage.kv;
  #state = this.#kv.get<Stored>("state");
  #hasHeardFromDriver = false;
  #alarmCall?: AbortController;

  /** False if it has been started before. */
  async start(space: string, start: Start): Promise<boolean> {
    if (this.#state) return false;
    // An instance's id is up to 100 letters, digits, `_` and `-`.
    const readable = start.id.replace(/[^\w-]/g, "_").slice(-76);
    const prefix = `${readable.replace(/^-/, "_")}-${crypto.randomUUID().slice(0, 8)}`;
    const instances = usesInstances(this.env) ? prefix : undefined;
    this.#state = { ...initial(space, start), driver: 0, instances };
    this.#kv.put("input", start.input);
    await this.replaceDriver(0);
    return true;
  }

  /** Record the outcome of the last order, if there is one, and say what comes next. */
  async next(driver: number, outcome?: Outcome): Promise<Next> {
    const state = this.#drivenBy(driver);
    if (!state) return null;
    this.#hasHeardFromDriver = true;
    if (outcome?.ticket === state.ticket && state.phase === "calling") {
      if ("answer" in outcome) await this.#obey(state, outcome.answer);
      else failCall(state, outcome.problem, Date.now());
    }
    const order = this.#drivenBy(driver) && (await this.#order(state));
    if (!this.#drivenBy(driver)) return null;
    await this.#save(state);
    return order ?? { until: state.due };
  }

  /** Have a new driver take over from this one. */
  async replaceDriver(driver: number): Promise<void> {
    const state = this.#drivenBy(driver);
    if (!state) return;
    state.driver += 1;
    if (state.phase === "calling") Object.assign(state, { phase: "ready", due: Date.now() });
    this.#alarmCall?.abort();
    this.#hasHeardFromDriver = true;
    await this.#save(state);
    if (!state.instances) return;
    const params = { execution: this.ctx.id.toString(), driver: state.driver };
    // If this fails, the alarm makes another.
    await this.env.WORKFLOW.create({ id: instanceId(state), params }).catch(console.error);
  }

  async wake(): Promise<void> {
    const state = this.#drivenBy();
    if (!state || state.hasWakeUp) return;
    state.hasWakeUp = true;
    await (state.phase === "wait" ? this.#cutPause(state) : this.#save(state));
  }

  /** A worker has come. False unless this was waiting for one. */
  async resume(): Promise<boolean> {
    const state = this.#drivenBy();
    if (state?.phase !== "queued") return false;
    // To store it again would put off the alarm that watches its instance.
    if (state.due > Date.now()) await this.#cutPause(state);
    return true;
  }

  /** Give up on the present call, if it is to this worker. */
  async takeFrom(worker: string): Promise<void> {
    const state = this.#drivenBy();
    if (state?.phase !== "calling" || state.worker?.id !== worker) return;
    failCall(state, "is gone", Date.now());
    await this.replaceDriver(state.driver);
  }

  async terminate(): Promise<void> {
    const state = this.#drivenBy();
    if (!state) return;
    await this.#end(state, "terminated");
    this.#alarmCall?.abort();
    await this.#nudge(state); // It asks what is next, and so stops.
    if (state.backoffs > 0) await this.#objects(state).queue(state.queue).leave(state.id);
  }

  async status(): Promise<Status | null> {
    const state = this.#state;
    if (!state) return null;
    // After a restart of the local runtime, an instance stands still until it gets an event.
    if (!(state.ended || this.#hasHeardFromDriver)) await this.#nudge(state);
    const { queue, ended, result, retrying } = state;
    const worker = !ended && state.phase === "calling" ? state.worker?.id : undefined;
    return { queue, ended, result, retrying, worker };
  }

  /** End it and delete all that it has stored, with its instances. False if there was nothing. */
  async erase(): Promise<boolean> {
    const state = this.#state;
    if (!state) return false;
    await this.terminate();
    const count = state.instances ? state.driver : 0;
    const ids = Array.from({ length: count }, (_, n) => instanceId({ ...state, driver: n + 1 }));
    while (ids.length > 0) await deleteInstances(this.env, ids.splice(0, DELETES_AT_ONCE));
    if (this.#state === state) {
      this.#state = undefined;
      await this.ctx.storage.deleteAll();
    }
    return true;
  }

  override async alarm(): Promise<void> {
    const state = this.#state;
    if (!state) return;
    if (!(state.ended || state.instances)) return this.#drive(state.driver);
    if (Date.now() < alarmTime(state)) return this.ctx.storage.setAlarm(alarmTime(state));
    if (!state.ended) return this.#replaceSilentInstance(state);
    await this.erase();
    await this.#objects(state).family(state.id).remove([state.id]);
  }

  async #drive(driver: number): Promise<void> {
    let next = await this.next(driver);
    for (let calls = 0; next && "call" in next; calls++) {
      if (calls === CALLS_PER_ALARM) return this.replaceDriver(driver);
      this.#alarmCall = new AbortController();
      next = await this.next(driver, await callWorker(this.env, next, this.#alarmCall));
    }
  }

  async #replaceSilentInstance(state: Stored): Promise<void> {
    const { driver, due } = state;
    const found = await this.#instance(state)
      .then((instance) => instance.status())
      .catch(() => undefined);
    if (!this.#drivenBy(driver) || state.due !== due) return;
    // One that waits for Cloudflare's limit on running instances would lose its place.
    if (found?.status === "queued") return this.#save(state);
    await this.replaceDriver(driver);
    await this.#nudge({ ...state, driver }); // If it was only asleep, it stops.
  }

  async #obey(state: Stored, answer: Answer): Promise<void> {
    const { driver, ticket } = state;
    const { command, cursor } = answer;
    const objects = this.#objects(state);
    await Promise.all(answer.start.map((start) => objects.start(start)));
    if (this.#drivenBy(driver) !== state || state.ticket !== ticket) return;
    if (!fits(answer)) return this.#end(state, "failed");
    if (command.do === "end") return this.#end(state, command.how, command.result);
    if (cursor !== (this.#kv.get("cursor") ?? null)) this.#kv.put("cursor", cursor);
    obey(state, answer, Date.now());
    this.#kv.put("state", state); // In one transaction with the cursor.
  }

  /** The call to make now, unless it is time to pause. */
  async #order(state: Stored): Promise<Order | undefined> {
    const { driver, id, kind, queue, worker: last } = state;
    const isStillThere = state.phase === "ready" && last && last.expiresAt > Date.now();
    if (!endPause(state, Date.now())) return;
    const workers = this.#objects(state).queue(queue);
    const worker = isStillThere ? last : await workers.pick(id, last?.id, state.failed);
    if (state.ended) await workers.leave(id);
    if (this.#drivenBy(driver) !== state) return;
    if (!worker) return void backOff(state, Date.now());
    const ticket = state.ticket + 1;
    Object.assign(state, { phase: "calling", due: Date.now() + CALL_TIMEOUT, worker, ticket });
    const input = this.#kv.get<string>("input") ?? "";
    const cursor = this.#kv.get<string>("cursor") ?? null;
    const call = { id, kind, queue, input, cursor };
    return { ticket, url: worker.url, call };
  }

  async #end(state: Stored, ended: Status["ended"], result?: string | null): Promise<void> {
    Object.assign(state, { ended, result, retrying: null, due: Date.now() });
    this.#kv.delete("input");
    this.#kv.delete("cursor");
    await this.#save(state);
  }

  async #cutPause(state: Stored): Promise<void> {
    state.due = Math.min(state.due, Date.now());
    await this.#save(state);
    await this.#nudge(state);
  }

  /** Have a driver that has paused ask what is next. If an event is lost, the alarm will notice. */
  async #nudge(state: Stored): Promise<void> {
    if (!state.instances) return this.ctx.storage.setAlarm(Date.now());
    await this.#instance(state)
      .then((instance) => instance.sendEvent({ type: WAKE_EVENT, payload: {} }))
      .catch(() => {});
  }

  #save(state: Stored): Promise<void> {
    this.#kv.put("state", state);
    const soonest = Date.now() + (state.instances ? GRACE : 0);
    return this.ctx.storage.setAlarm(Math.max(alarmTime(state), soonest));
  }

  /** The state, if the workflow goes on, and `driver` is its driver or isn't given. */
  #drivenBy(driver = this.#state?.driver): Stored | undefined {
    return this.#state?.driver === driver && !this.#state?.ended ? this.#state : undefined;
  }

  #instance(state: Stored): Promise<WorkflowInstance> {
    return this.env.WORKFLOW.get(instanceId(state));
  }

  #objects(state: State): Objects {
    return new Objects(this.env, state.space);
  }
}

/** Whether new workflows get an instance. Those that have begun keep their kind of driver. */
export function usesInstances({ HELIX_DRIVER: driver }: Env): boolean {
  if (driver === "workflow" || driver === "alarm") return driver === "workflow";
  throw new Refusal(400, 'Its variable HELIX_DRIVER must be "workflow" or "alarm".');
}

function alarmTime({ ended, instances, due }: Stored): number {
  if (ended) return due + RETENTION;
  return instances ? due + GRACE : due;
}

function instanceId({ instances, driver }: Stored): string {
  return `${instances}-${driver}`;
}

async function deleteInstances(env: Env, ids: string[]): Promise<void> {
  const NOT_FOUND = 10400;
  const { errors } = await env.WORKFLOW.deleteBatch(ids);
  const failure = errors.find(({ code }) => code !== NOT_FOUND);
  if (failure) throw new Error(`An instance was not deleted: ${failure.message}`);
}
