// The engine's operations. `CloudflareEngine`, in Python, has a method for each.

import * as v from "valibot";
import { type Call, operation } from "../operation";
import { probe } from "./call";
import { Announcement, Name, Start } from "./commands";
import { usesInstances } from "./execution";
import { Objects } from "./objects";

export { Execution } from "./execution";
export { Family } from "./family";
export { Instance, type Params } from "./instance";
export { TaskQueue } from "./task_queue";

/** How many workflows of a family one request deletes. */
const PAGE = 20;

const Id = v.object({ id: Name });
const objects = ({ env, space }: Call) => new Objects(env, space);

export const engine = {
  driver: operation(v.object({}), (_, { env }) => (usesInstances(env) ? "workflow" : "alarm")),
  start: operation(Start, (start, call) => {
    usesInstances(call.env); // An object's error would arrive without its status.
    return objects(call).start(start);
  }),
  status: operation(Id, ({ id }, call) => objects(call).execution(id).status()),
  wake: operation(Id, ({ id }, call) => objects(call).execution(id).wake()),
  terminate: operation(Id, ({ id }, call) => objects(call).execution(id).terminate()),
  take_from: operation(v.object({ id: Name, worker: Name }), ({ id, worker }, call) =>
    objects(call).execution(id).takeFrom(worker),
  ),
  delete_family: operation(Id, async ({ id }, call) => {
    const family = objects(call).family(id);
    const listed = await family.list(PAGE);
    const ids = [...new Set([id, ...listed])];
    const found = await Promise.all(ids.map((each) => objects(call).execution(each).erase()));
    if (listed.length > 0) await family.remove(ids);
    return { count: found.filter(Boolean).length, has_more: listed.length === PAGE };
  }),
  announce: operation(Announcement, async (announcement, call) => {
    const problem = announcement.seconds > 0 ? await probe(call.env, announcement) : null;
    await objects(call).queue(announcement.queue).announce(call.space, announcement, !problem);
    return problem;
  }),
  backlog: operation(v.object({ queue: Name }), ({ queue }, call) =>
    objects(call).queue(queue).backlog(),
  ),
};
