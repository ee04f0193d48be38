"""The client's side of the Cloudflare engine."""
