// Runs the Worker under Miniflare until its input closes: node serve.js PORT DATA_FOLDER VARIABLES

import { readFileSync, writeFileSync } from "node:fs";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";

const MODULES = ["guard.js", "limits.js", "faults.js", "counts.js", "dist/index.js"];

const [port, data, variables] = process.argv.slice(2);
const options = JSON.parse(readFileSync("bindings.json", "utf8"));
const miniflare = new Miniflare(
  convertV4MiniflareOptions({
    ...options,
    bindings: { ...options.bindings, ...JSON.parse(variables) },
    modules: MODULES.map((path) => ({ type: "ESModule", path })),
    host: "127.0.0.1",
    port: Number(port),
    cf: false,
    telemetry: { enabled: false },
    resourcePersistencePath: `${data}/state`,
  }),
);
process.stdin.on("end", () => miniflare.dispose().finally(() => process.exit())).resume();
writeFileSync(`${data}/port`, (await miniflare.ready).port);
