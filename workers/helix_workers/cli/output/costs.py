"""Formats usage and cost. An unknown price is shown as unknown, never as zero."""

from helix_temporal import Usage
from helix_workers.cli.output.terminal import counted

SMALLEST = 0.0001


def cost_of(usage: Usage) -> str:
    """Format a cost, such as `$0.0312`, `$0.0312 + unknown` or `unknown`."""
    if usage.unpriced_requests:
        return f"{_dollars(usage.cost)} + unknown" if usage.cost else "unknown"
    return _dollars(usage.cost)


def describe_usage(usage: Usage) -> str:
    """Format usage, such as `2 requests, 30 tokens, cost $0.0312`."""
    requests, tokens = counted(usage.requests, "request"), counted(usage.total_tokens, "token")
    return f"{requests}, {tokens}, cost {cost_of(usage)}"


def _dollars(amount: float) -> str:
    if 0 < amount < SMALLEST:
        return f"<${SMALLEST}"
    return f"${amount:.4f}" if 0 < amount < 1 else f"${amount:,.2f}"
