"""The worker that answers the calls of a driver on Cloudflare."""
