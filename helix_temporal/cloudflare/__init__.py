"""How the stores and the engine reach Helix's Worker on Cloudflare, in `deploy/cloudflare`."""
