"""Each rule changes a draft commit or raises a refusal, and is written once for all stores."""
