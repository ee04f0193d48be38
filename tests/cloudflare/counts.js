// Counts the requests that the Worker makes inside Cloudflare, for benchmarks/cloudflare.py.

import { env } from "cloudflare:workers";

/** Since the start. The local runtime has one isolate, so this has the objects' requests too. */
export const counts = { objects: 0, d1: 0 };

function counting(stub) {
  return new Proxy(stub, {
    get:
      (_, method) =>
      (...args) => {
        counts.objects += 1;
        return stub[method](...args);
      },
  });
}

if (env.COUNT_REQUESTS) {
  const namespace = Object.getPrototypeOf(env.STREAM);
  const d1 = Object.getPrototypeOf(env.DB);
  const { get, getByName } = namespace;
  const { batch } = d1;
  Object.assign(namespace, {
    get(id) {
      return counting(get.call(this, id));
    },
    getByName(name) {
      return counting(getByName.call(this, name));
    },
  });
  d1.batch = function (statements) {
    counts.d1 += 1;
    return batch.call(this, statements);
  };
}
