"""The audit passes a sound run, and finds each way in which its evidence is doctored."""

from collections import Counter
from dataclasses import replace

import pytest

from helix_temporal import Message
from helix_temporal.core.messages import CallError, TextPart, ToolCallPart
from tests.chaos.audit import audit
from tests.chaos.evidence import Evidence, Stored
from tests.chaos.ledger import Effect
from tests.chaos.provider import line
from tests.chaos.report import Report
from tests.chaos.timeline import Death, Outage, Timeline
from tests.chaos.workload import Turn

CALL = ToolCallPart(call_id="c", name="credit", text='{"order": "t0.0.0"}')
EFFECT = Effect("credit", "t0.0.0", "c", "key", pid=1)


def sound():
    messages = [
        Message.user("t0 credit"),
        Message(role="assistant", parts=(TextPart(text="0 works on t0"), CALL)),
        Message.tool(CALL.answer("credit t0.0.0 is done")),
        Message.assistant("1 answers t0"),
        Message.user("t1 chat"),
        Message.assistant("2 answers t1"),
    ]
    rows = [
        line("user", "t0 credit", []),
        line("assistant", "0 works on t0", ["c"]),
        line("tool", "credit t0.0.0 is done", ["c"]),
        line("assistant", "1 answers t0", []),
        line("user", "t1 chat", []),
    ]
    return Evidence(
        turns=[Turn("s", "t0 credit", 0, 1), Turn("s", "t1 chat", 1, 2)],
        sessions=[Stored("s", messages, credits=["t0.0.0"])],
        effects=[EFFECT],
        requests=[rows[:1], rows[:3], rows],
    )


def frozen():
    """A call's worker froze at 12 s and woke at 24 s. The call was given up on at 18 s."""
    call = ToolCallPart(call_id="c", name="ship", text='{"order": "st0.0.0"}')
    notice = "Notice: the outcome of the call c is now known. Its result:\nship st0.0.0 is done"
    messages = [
        Message.user("st0 ship"),
        Message(role="assistant", parts=(TextPart(text="0 works on st0"), call)),
        Message.tool(call.error(CallError.OUTCOME_UNKNOWN, "Unknown.")),
        Message.user(notice, hidden=True),
        Message.assistant("1 answers st0"),
    ]
    lines = [
        line("user", "st0 ship", []),
        line("assistant", "0 works on st0", ["c"]),
        line("tool", "Unknown.", ["c"]),
        line("user", notice, []),
    ]
    return Evidence(
        turns=[Turn("s", "st0 ship", 9, 25)],
        sessions=[Stored("s", messages, late={"c": "ship st0.0.0 is done"}, spans={"c": (10, 18)})],
        effects=[Effect("ship", "st0.0.0", "c", "key", pid=1, at=10, seconds=5, returned_at=24)],
        requests=[lines[:1], lines],
        timeline=Timeline(deaths=[Death(1, 12)]),
    )


def rows(evidence):
    return evidence.sessions[0].messages


def reserved(*keys):
    return [replace(EFFECT, tool="reserve", idempotency_key=key) for key in keys]


def end_call_with(code):
    return lambda e: rows(e).__setitem__(2, Message.tool(CALL.error(code, "No.")))


DOCTORINGS = {
    "acknowledged messages lost": {
        "a message is missing": lambda e: e.turns.append(Turn("s", "t2 chat", 2, 3)),
        "an answer is missing": lambda e: rows(e).pop(),
        "a session is missing": lambda e: e.sessions.clear(),
    },
    "non-idempotent side effects repeated": {
        "a call ran twice": lambda e: e.effects.append(EFFECT),
        "two calls did one order": lambda e: e.effects.append(replace(EFFECT, call_id="d")),
        "an idempotent call changed its key": lambda e: e.effects.extend(reserved("a", "b")),
    },
    "invalid provider requests": {
        "the provider refused one": lambda e: e.rejections.append("Calls have no result."),
        "one lacks its beginning": lambda e: e.requests.append(e.requests[2][4:]),
        "one lacks its middle": lambda e: e.requests[2].pop(3),
        "one lacks its end": lambda e: e.requests[2].pop(),
    },
    "sessions stuck": {
        "it still runs": lambda e: setattr(e.sessions[0], "status", "running"),
        "a message is still queued": lambda e: setattr(e.sessions[0], "queued", 1),
        "its user was never told": lambda e: setattr(e.turns[0], "ended_at", None),
    },
    "messages stored or answered twice": {
        "stored twice": lambda e: rows(e).append(rows(e)[0]),
        "answered twice": lambda e: rows(e).append(rows(e)[-1]),
    },
    "sessions out of order": {"the second came first": lambda e: e.turns.reverse()},
    "results that disagree with the ledger": {
        "a result has no effect": lambda e: e.effects.clear(),
        "an effect has no result": lambda e: e.effects.append(Effect("charge", "o", "d", "k", 1)),
        "a denied call ran": end_call_with(CallError.DENIED),
        "a call failed": end_call_with(CallError.TOOL_ERROR),
        "nobody approved": lambda e: e.effects.append(replace(EFFECT, tool="refund")),
    },
    "states that disagree with the results": {
        "a change is lost": lambda e: e.sessions[0].credits.clear(),
        "a change is doubled": lambda e: e.sessions[0].credits.append("t0.0.0"),
    },
    "violations found by verify_session": {"damage": lambda e: e.sessions[0].damage.append("!")},
    "failed runs": {"one failed": lambda e: e.sessions[0].failures.append("framework_internal")},
    "client errors and worker crashes": {"a crash": lambda e: e.surprises.append("It ended.")},
}


def died(pid, at):
    return lambda e: setattr(e.timeline, "deaths", [Death(pid, at)])


def change_effect(evidence, **changes):
    evidence.effects[0] = replace(evidence.effects[0], **changes)


def never_ran(evidence):
    evidence.effects.clear()
    evidence.sessions[0].late.clear()


def dropped(evidence):
    evidence.sessions[0].late.clear()
    untold(evidence)


def untold(evidence):
    rows(evidence).pop(3)
    evidence.requests[1].pop()


def took(seconds, *outages):
    def doctor(evidence):
        evidence.turns[0].ended_at = evidence.turns[0].sent_at + seconds
        evidence.timeline.outages += outages

    return doctor


def dismissed(at, *outages):
    def doctor(evidence):
        evidence.timeline.dismissals[1] = at
        evidence.timeline.outages += outages

    return doctor


def slow_tool(evidence):
    change_effect(evidence, at=13, seconds=60)


def jammed(pid):
    return lambda e: e.effects.insert(0, Effect("jam", "o", "c", "key", pid, at=23, seconds=20))


def in_another_session(evidence):
    evidence.turns[0].session_id = evidence.sessions[0].id = "other"


PROVIDER_DOWN = Outage("provider", 20, 220, is_long=True, backoff=75)
TEMPORAL_DOWN = Outage("Temporal", 30, 130, is_long=True)

AFTER_A_FREEZE = {
    "unknown outcomes whose worker lived": {
        "no worker died": [lambda e: e.timeline.deaths.clear()],
        "another worker died": [died(2, 12)],
        "it had frozen before the call": [died(1, 5)],
        "it died after the answer": [died(1, 20)],
        "the call never ran, and nobody died meanwhile": [never_ran, died(2, 5)],
    },
    "late results not told to the model": {
        "it was thrown away": [dropped],
        "it was only kept": [untold],
        "another text was kept": [lambda e: e.sessions[0].late.update(c="Done.")],
        "its worker was killed much later": [dropped, dismissed(40)],
        "another worker's loop was blocked": [dropped, dismissed(40), jammed(2)],
    },
    "late results that no tool returned": {
        "the tool was cut off": [lambda e: change_effect(e, returned_at=None)]
    },
    "sessions stuck": {
        "a turn took too long": [took(125)],
        "it went on long after an outage": [took(400, PROVIDER_DOWN)],
        "it began after the outage": [took(125, Outage("provider", 0, 8, True, backoff=75))],
        "outages that overlap count once": [took(400, PROVIDER_DOWN, TEMPORAL_DOWN)],
        "a short outage is no excuse": [took(125, Outage("store", 20, 28))],
        "nor is another session's tool": [took(125), slow_tool, in_another_session],
        "nor a tool whose worker had died": [took(125), lambda e: change_effect(e, seconds=60)],
    },
}

EXCUSES = {
    "a frozen worker's result was told": [],
    "the call never ran, and a worker died": [never_ran, died(2, 12)],
    "the worker was killed as the tool returned": [dropped, dismissed(25)],
    "the store was away until it was killed": [dropped, dismissed(40, Outage("store", 24, 39))],
    "its loop was blocked until it was killed": [dropped, dismissed(40), jammed(1)],
    "the tool returned as the run ended": [dropped, lambda e: setattr(e, "settled_at", 20)],
    "a child has no next request": [untold, lambda e: setattr(e.sessions[0], "is_child", True)],
    "a turn waited for the provider": [took(390, PROVIDER_DOWN)],
    "a turn waited for its tool": [took(170), slow_tool],
}


def violated(doctors):
    evidence = frozen()
    for doctor in doctors:
        doctor(evidence)
    return [heading for heading, found in audit(evidence).items() if found]


@pytest.mark.parametrize("doctors", EXCUSES.values(), ids=EXCUSES)
def test_what_a_fault_explains_passes(doctors):
    assert violated(doctors) == []


@pytest.mark.parametrize(
    ("heading", "doctors"),
    [
        pytest.param(heading, doctors, id=name)
        for heading, doctorings in AFTER_A_FREEZE.items()
        for name, doctors in doctorings.items()
    ],
)
def test_what_no_fault_explains_fails(heading, doctors):
    assert violated(doctors) == [heading]


def test_a_sound_run_passes_even_if_an_idempotent_call_ran_again():
    evidence = sound()
    evidence.effects += reserved("a", "a")
    assert audit(evidence) == {heading: [] for heading in DOCTORINGS | AFTER_A_FREEZE}
    assert Report("redis", 1, 0, evidence, [], Counter()).has_passed


@pytest.mark.parametrize(
    ("heading", "doctor"),
    [
        pytest.param(heading, doctor, id=name)
        for heading, doctorings in DOCTORINGS.items()
        for name, doctor in doctorings.items()
    ],
)
def test_doctored_evidence_fails(heading, doctor):
    doctor(evidence := sound())
    report = Report("redis", 1, 0, evidence, [], Counter())
    assert not report.has_passed
    assert report.violations[heading][0] in str(report)
