"""The turn loop on Cloudflare, where it is replayed for each call of its driver."""
