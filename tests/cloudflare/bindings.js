// Writes the bindings of wrangler.jsonc as Miniflare's options, so that a start needn't load wrangler.

import { writeFileSync } from "node:fs";
import { unstable_getMiniflareWorkerOptions, unstable_readConfig } from "wrangler";

const config = unstable_readConfig({ config: "wrangler.jsonc" });
const { modulesRules, ...options } = unstable_getMiniflareWorkerOptions(config).workerOptions;
// The Worker has no use for a bucket. Python reaches this one through R2's S3 API.
const s3Credentials = { accessKeyId: "dummy-r2-key-id", secretAccessKey: "dummy-r2-secret" };
const r2Buckets = { UNUSED: { id: "helix", s3Credentials } };
writeFileSync("bindings.json", JSON.stringify({ name: config.name, ...options, r2Buckets }));
