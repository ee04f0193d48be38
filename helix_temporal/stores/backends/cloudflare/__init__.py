"""The stores on Cloudflare: D1, and Durable Objects."""
