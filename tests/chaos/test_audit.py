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


def test_a_sound_run_passes_even_if_an_idempotent_call_ran_again():
    evidence = sound()
    evidence.effects += reserved("a", "a")
    assert audit(evidence) == {heading: [] for heading in DOCTORINGS}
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
