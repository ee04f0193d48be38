// Checks that a request carries the Worker's token.

import type { Env } from "./env";
import { Refusal } from "./operation";

export async function requireToken(request: Request, env: Env): Promise<void> {
  const token = env.HELIX_TOKEN?.trim();
  if (!token) throw new Refusal(401, "It has no token: run `wrangler secret put HELIX_TOKEN`.");
  // Digests have one length, so the comparison takes the same time for every guess.
  const given = await digest(request.headers.get("Authorization") ?? "");
  if (!crypto.subtle.timingSafeEqual(given, await digest(`Bearer ${token}`))) {
    throw new Refusal(401, "The token is not its HELIX_TOKEN.");
  }
}

function digest(text: string): Promise<ArrayBuffer> {
  return crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));
}
