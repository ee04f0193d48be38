"""Plays the model: carries out the plan that a message names, and fails now and then."""

import asyncio
from collections import Counter

from tests.support.wire import Call, Hold, HttpError, Reply

PLANS = {
    "chat": [],
    "charge": [["charge"]],
    "stamp": [["stamp"]],
    "reserve": [["reserve"]],
    "credit": [["credit", "credit"]],
    "checkout": [["reserve", "charge"], ["credit"]],
    "refund": [["refund"]],
    "delegate": [["clerk:charge"]],
    "escalate": [["clerk:refund", "charge"]],
}
"""The tools of each step. `clerk:PLAN` hands that plan to a child."""

FAULTS = ("provider 429", "provider 503", "stream dropped", "stream truncated")
REQUESTS_PER_FAULT = 13
STREAM_PAUSE = 0.1


def line(role, text, call_ids):
    """A row in the form in which requests and stored histories are compared."""
    return role, text, tuple(call_ids)


class Provider:
    """The script of a `Wire`. A message is `TAG PLAN`, and a reply has its request's number."""

    def __init__(self):
        self.requests = []
        self.faults = Counter()

    def __call__(self, request):
        number, rows = len(self.requests), request.conversation
        self.requests.append([_line(row) for row in rows])
        parts = _reply(rows, number)
        turn, remainder = divmod(number + 1, REQUESTS_PER_FAULT)
        if remainder:
            return Reply(parts[0], _pause(), *parts[1:])
        fault = FAULTS[turn % len(FAULTS)]
        self.faults[fault] += 1
        # The cut comes after the first call's arguments, where a reply looks the most complete.
        cut = 5 if len(parts) > 1 else 2
        return {
            "provider 429": HttpError(429, headers={"retry-after": "1"}),
            "provider 503": HttpError(503),
            "stream dropped": Reply(*parts, cut_after=cut, drop=True),
            "stream truncated": Reply(*parts, cut_after=cut),
        }[fault]


def _line(row):
    ids = [row.call_id] if row.role == "tool" else [call.id for call in row.calls]
    return line(row.role, row.text, ids)


def _reply(rows, number):
    asked = max(i for i, row in enumerate(rows) if row.role == "user")
    tag, plan = rows[asked].text.split()
    step = sum(row.role == "assistant" for row in rows[asked:])
    if step == len(PLANS[plan]):
        return [f"{number} answers {' '.join(_unanswered(rows))}"]
    calls = [
        _call(name, f"{tag}.{step}.{n}", f"call_{number}_{n}")
        for n, name in enumerate(PLANS[plan][step])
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


def _call(name, order, call_id):
    if name.startswith("clerk:"):
        return Call("subagent__clerk", {"message": f"{order} {name.partition(':')[2]}"}, call_id)
    return Call(name, {"order": order}, call_id)


def _pause():
    hold = Hold()
    asyncio.get_running_loop().call_later(STREAM_PAUSE, hold.release)
    return hold
