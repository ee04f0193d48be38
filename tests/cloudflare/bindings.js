// Writes the bindings of wrangler.jsonc as Miniflare's options, so that a start needn't load wrangler.

import { writeFileSync } from "node:fs";
import { unstable_getMiniflareWorkerOptions, unstable_readConfig } from "wrangler";

const config = unstable_readConfig({ config: "wrangler.jsonc" });
const { modulesRules, ...options } = unstable_getMiniflareWorkerOptions(config).workerOptions;
writeFileSync("bindings.json", JSON.stringify({ name: config.name, ...options }));
