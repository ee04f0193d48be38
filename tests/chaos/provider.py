"""Plays the model: carries out the plan that a message names, and fails now and then."""

import asyncio
import time
from collections import Counter

from tests.support.wire import Call, Hold, HttpError, Reply

PLANS = {
    "chat": [],
    "charge": [["charge"]],
    "ship": [["ship"]],
    "stamp": [["stamp"]],
    "reserve": [["reserve"]],
    "credit": [["credit", "credit"]],
    "checkout": [["reserve", "charge"], ["credit"]],
    "refund": [["refund"]],
    "delegate": [["clerk:charge"]],
    "escalate": [["clerk:refund", "charge"]],
}
"""The tools of each step. `clerk:PLAN` hands that plan to a child."""

SLOW_PLANS = {
    **{name: PLANS[name] for name in ("charge", "ship", "stamp", "reserve", "delegate")},
    "label": [["label"]],
    "sync": [["sync_stock"]],
    "pack": [["ship", "credit", "reserve"]],
}
"""Plans for `PLAN@SECONDS`, whose tools each take that long."""

STEPS = PLANS | SLOW_PLANS | {"jam": [["jam"]]}

NOTICE = "Notice:"

ERRORS = {
    "provider 429": HttpError(429, headers={"retry-after": "1"}),
    "provider 503": HttpError(503),
}
FAULTS = (*ERRORS, "stream dropped", "stream truncated")
REQUESTS_PER_FAULT = 13
REQUESTS_PER_FIRST_FAULT = 4
STREAM_PAUSE = 0.1


def line(role, text, call_ids):
    """A row in the form in which requests and stored histories are compared."""
    return role, text, tuple(call_ids)


class Provider:
    """The script of a `Wire`. A message is `TAG PLAN`, and a reply has its request's number."""

    def __init__(self):
        self.requests = []
        self.faults = Counter()
        self.outage = None
        """The name in `ERRORS` of what every request gets."""
        self._sound_until = 0

    def recover(self, seconds):
        """End the outage, and fail nothing for `seconds`, so that no run backs off again."""
        self.outage, self._sound_until = None, time.monotonic() + seconds

    def __call__(self, request):
        number, rows = len(self.requests), request.conversation
        self.requests.append([_line(row) for row in rows])
        if outage := self.outage:
            self.faults[f"{outage} in an outage"] += 1
            return ERRORS[outage]
        parts = _reply([row for row in rows if not row.text.startswith(NOTICE)], number)
        fault = min(FAULTS, key=lambda kind: self.faults[kind])
        # Each kind comes once early on, so that a run with few requests misses none.
        period = REQUESTS_PER_FAULT if self.faults[fault] else REQUESTS_PER_FIRST_FAULT
        if (number + 1) % period or time.monotonic() < self._sound_until:
            return Reply(parts[0], _pause(), *parts[1:])
        self.faults[fault] += 1
        # The cut comes after the first call's arguments, where a reply looks the most complete.
        cut = 5 if len(parts) > 1 else 2
        return {
            **ERRORS,
            "stream dropped": Reply(*parts, cut_after=cut, drop=True),
            "stream truncated": Reply(*parts, cut_after=cut),
        }[fault]


def _line(row):
    ids = [row.call_id] if row.role == "tool" else [call.id for call in row.calls]
    return line(row.role, row.text, ids)


def _reply(rows, number):
    asked = max(i for i, row in enumerate(rows) if row.role == "user")
    tag, plan = rows[asked].text.split()
    plan, _, seconds = plan.partition("@")
    step = sum(row.role == "assistant" for row in rows[asked:])
    if step == len(STEPS[plan]):
        return [f"{number} answers {' '.join(_unanswered(rows))}"]
    calls = [
        _call(name, f"{tag}.{step}.{n}", f"call_{number}_{n}", seconds)
        for n, name in enumerate(STEPS[plan][step])
    ]
    return [f"{number} works on {tag}", *calls]


def _unanswered(rows):
    """The tags since the last answer: several, after a steer or an interruption."""
    tags = []
    for row in rows:
        if row.role == "user":
            tags.append(row.text.split()[0])
        elif row.role == "assistant" and answered_by(row.text):
            tags.clear()
    return tags


def answered_by(reply):
    """The tags that the text of a reply answers."""
    return reply.partition(" answers ")[2].split()


def _call(name, order, call_id, seconds):
    if name.startswith("clerk:"):
        plan = name.partition(":")[2] + (seconds and f"@{seconds}")
        return Call("subagent__clerk", {"message": f"{order} {plan}"}, call_id)
    return Call(name, {"order": order} | ({"seconds": float(seconds)} if seconds else {}), call_id)


def _pause():
    hold = Hold()
    asyncio.get_running_loop().call_later(STREAM_PAUSE, hold.release)
    return hold
