"""Holds what users were told, what the store has, the ledger and the provider's log together."""

import math
from collections import Counter, defaultdict

from tests.chaos.app import IDEMPOTENT, result_of
from tests.chaos.provider import NOTICE, answered_by, line

MAY_HAVE_RUN = (None, "outcome_unknown", "run_stopped")
EXPECTED = (*MAY_HAVE_RUN, "denied", "not_executed")

CLOCK_ERROR = 1
"""Seconds by which an event's time may differ from the store's clock."""


def audit(evidence):
    """The violations, by heading."""
    return {heading: list(check(evidence)) for heading, check in CHECKS.items()}


def results(session):
    return [message.result for message in session.messages if message.result]


def _lost(evidence):
    asked, answered = _tally(evidence)
    for turn in evidence.turns:
        if not asked[turn.session_id, turn.text]:
            yield f"{turn.text!r} is not in its session"
        elif not answered[turn.session_id, turn.text.split()[0]]:
            yield f"{turn.text!r} was not answered"


def _doubled(evidence):
    for verb, tally in zip(("stored", "answered"), _tally(evidence), strict=True):
        yield from (f"{text!r} is {verb} {n} times" for (_, text), n in tally.items() if n > 1)


def _disordered(evidence):
    sent = defaultdict(list)
    for turn in evidence.turns:
        sent[turn.session_id].append(turn.text)
    for session in evidence.sessions:
        texts = sent[session.id]
        order = [texts.index(m.text) for m in session.messages if m.text in texts]
        if order != sorted(order):
            yield f"{session.id} has its messages in the order {order}"


def _tally(evidence):
    asked, answered = Counter(), Counter()
    for session in evidence.sessions:
        for message in session.messages:
            if message.role == "user":
                asked[session.id, message.text] += 1
            elif message.role == "assistant":
                answered.update((session.id, tag) for tag in answered_by(message.text))
    return asked, answered


def _repeated(evidence):
    by_order = defaultdict(list)
    for effect in evidence.effects:
        by_order[effect.tool, effect.order].append(effect)
    for (tool, order), effects in by_order.items():
        if tool not in IDEMPOTENT and len(effects) > 1:
            yield f"{tool} {order} ran {len(effects)} times"
        elif len({effect.idempotency_key for effect in effects}) > 1:
            yield f"{tool} {order} ran again under another idempotency key"


def _invalid(evidence):
    yield from evidence.rejections
    histories = {}
    for session in evidence.sessions:
        history = [_line(message) for message in session.messages]
        histories[history[0] if history else None] = history
        for index, message in enumerate(session.messages):
            if message.role == "assistant":
                number = int(message.text.split()[0])
                if evidence.requests[number] != history[:index]:
                    yield f"row {index} of {session.id} answers a request without its whole history"
    for number, request in enumerate(evidence.requests):
        if request != histories.get(request[0], [])[: len(request)]:
            yield f"request {number} is not a beginning of any stored history"


def _line(message):
    ids = [message.result.call_id] if message.result else [c.call_id for c in message.calls]
    return line(message.role, message.result.text if message.result else message.text, ids)


def _stuck(evidence):
    unfinished = {turn.session_id for turn in evidence.turns if turn.ended_at is None}
    for session in evidence.sessions:
        resting = ("completed", "failed", *(["interrupted"] if session.is_child else []))
        if session.status not in resting or session.queued:
            yield f"{session.id} is {session.status}, with {session.queued} messages queued"
        elif session.id in unfinished:
            yield f"{session.id} has ended, and its user still waits"
    for turn, delay in delays(evidence):
        if delay > evidence.form.patience:
            yield f"{turn.text!r} took {delay:.0f} s more than its tools and the long outages"


def delays(evidence):
    """Each turn that has ended, and the seconds of it that count against the run's patience."""
    ended = (turn for turn in evidence.turns if turn.ended_at)
    return [(turn, evidence.timeline.delay(turn, evidence.effects)) for turn in ended]


def _given_up_alive(evidence):
    """A call that had no effect has no worker in the ledger, so any worker's death excuses it."""
    last_pid = {effect.call_id: effect.pid for effect in evidence.effects}
    for session in evidence.sessions:
        for call_id in (r.call_id for r in results(session) if r.error_code == "outcome_unknown"):
            start, end = session.spans.get(call_id, (0, math.inf))
            pid = last_pid.get(call_id)
            if not any(
                pid in (None, death.pid) and start - CLOCK_ERROR <= death.at <= end + CLOCK_ERROR
                for death in evidence.timeline.deaths
            ):
                yield f"{call_id} of {session.id}, on worker {pid} from {start:.1f} to {end:.1f}"


def late_results(evidence):
    """The effects that returned to a worker which stayed on, though their calls were given up."""
    stored = {r.call_id: (s, r) for s in evidence.sessions for r in results(s)}
    lease = evidence.form.timing.heartbeat_timeout
    for effect in evidence.effects:
        session, result = stored.get(effect.call_id, (None, None))
        if (
            result
            and result.error_code
            and (result.error_code == "outcome_unknown" or effect.tool not in IDEMPOTENT)
            and effect.returned_at
            and effect.returned_at < evidence.settled_at
            and evidence.timeline.time_left_to(effect.pid, effect.returned_at, evidence.effects)
            > lease
        ):
            yield session, effect


def _untold(evidence):
    for session, effect in late_results(evidence):
        said = f"{effect.call_id} of {session.id} returned at {effect.returned_at:.1f}"
        if session.late.get(effect.call_id) != result_of(effect):
            yield f"{said} on worker {effect.pid}, and its result was not kept"
        elif not (session.is_child or _was_told(evidence, effect)):  # A child has no next turn.
            yield f"{said}, and no request had a notice of it"


def _was_told(evidence, effect):
    texts = (text for request in evidence.requests for _, text, _ in request)
    return any(
        text.startswith(NOTICE) and text.endswith(f"\n{result_of(effect)}") for text in texts
    )


def _made_up(evidence):
    returned = {e.call_id for e in evidence.effects if e.returned_at}
    for session in evidence.sessions:
        for call_id in session.late.keys() - returned:
            yield f"{call_id} of {session.id} has a late result, and its tool never returned"


def _unaccounted(evidence):
    stored = {r.call_id: r for session in evidence.sessions for r in results(session)}
    ran = {effect.call_id for effect in evidence.effects}
    for effect in evidence.effects:
        result = stored.get(effect.call_id)
        if result is None or result.error_code not in MAY_HAVE_RUN:
            yield f"{effect.tool} {effect.order} ran, and its result is {result!r}"
        if effect.tool == "refund" and effect.call_id not in evidence.approved:
            yield f"refund {effect.order} ran without approval"
    for call_id, result in stored.items():
        if result.error_code not in EXPECTED:
            yield f"{call_id} ended with {result.error_code}: {result.text}"
        elif result.error_code == "denied" and call_id in evidence.approved:
            yield f"{call_id} was approved, and is stored as denied"
        elif not (result.error_code or result.name.startswith("subagent__") or call_id in ran):
            yield f"{result.text!r} has no effect in the ledger"


def _misstated(evidence):
    for session in evidence.sessions:
        done = [r for r in results(session) if r.name == "credit" and not r.error_code]
        if session.credits != (orders := [result.text.split()[1] for result in done]):
            yield f"{session.id} has the credits {session.credits}, and results for {orders}"


CHECKS = {
    "acknowledged messages lost": _lost,
    "non-idempotent side effects repeated": _repeated,
    "invalid provider requests": _invalid,
    "sessions stuck": _stuck,
    "unknown outcomes whose worker lived": _given_up_alive,
    "late results not told to the model": _untold,
    "late results that no tool returned": _made_up,
    "messages stored or answered twice": _doubled,
    "sessions out of order": _disordered,
    "results that disagree with the ledger": _unaccounted,
    "states that disagree with the results": _misstated,
    "violations found by verify_session": lambda e: (d for s in e.sessions for d in s.damage),
    "failed runs": lambda e: (f"{s.id}: {code}" for s in e.sessions for code in s.failures),
    "client errors and worker crashes": lambda e: e.surprises,
}
