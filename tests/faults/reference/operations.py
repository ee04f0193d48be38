"""Every operation, done to a real session and to its model. Each says what came of it."""

from collections import Counter
from itertools import count

from helix_temporal import ToolError
from helix_temporal.core.errors import ErrorCode, ProviderError
from helix_temporal.core.messages import Message, ToolCallPart
from tests.faults.reference.history import WAITS_FOR
from tests.faults.reference.pairs import Pair
from tests.faults.reference.views import checkpoints_of

TOOLS = ("credit", "ask", "refund", "send", "credit", "ask", "refund", "ask_patiently")

ODDS = {
    "missing": "execute",
    "asking": "say:5 call:14 fail:3 overload stream:2 queue:2 steer:2 barge_in interrupt:2 cancel "
    "branch answer meddle",
    "calling": "finish:14 break_tool:2 answer:3 wait:3 queue steer:2 barge_in interrupt cancel "
    "branch meddle",
    "paused": "answer:8 wait:8 execute queue steer cancel:2 interrupt resume rewind:2 resume_from "
    "edit branch meddle",
    "failed": "retry:8 execute:2 queue resume rewind:3 resume_from edit branch answer",
    "resting": "execute:3 queue steer resume:4 rewind:3 resume_from:3 edit:3 branch:2 answer "
    "cancel meddle delete",
}
"""What may be done to a session, by what it is doing. A number makes it that much likelier."""

REACH_BOTH = ("wait", "branch", "straggle", "delete")


def weighted(odds):
    words = (word.partition(":") for word in odds.split())
    return [name for name, _, times in words for _ in range(int(times or 1))]


class Operations:
    """One example: a session and its branch. `pick` chooses one of a sequence."""

    def __init__(self, helix, clock, gates, name, pick):
        self.helix, self.clock, self.gates, self.pick = helix, clock, gates, pick
        self.pairs = [Pair(helix, gates, f"{name}-{side}") for side in "ab"]
        self.pair, self.other = self.pairs
        self.numbers = count()
        self.tools = {}
        """The tool of each call that the model has made."""
        self.story = []
        self.outcomes = Counter()

    @property
    def model(self):
        return self.pair.model

    @property
    def real(self):
        return self.pair.real

    async def do_one(self):
        if self.other.model.status != "missing" and self.pick(range(6)) == 5:
            self.pair, self.other = self.other, self.pair
        self.gates.ignores_cancellation = self.pick((True, False))
        name = self.pick(weighted(self.odds()))
        self.story.append(f"{self.pair.id} is {self.model.status}: {name}")
        outcome = await getattr(self, name)()
        self.story[-1] += f" -> {outcome}"
        self.outcomes[outcome] += 1
        for pair in self.pairs if name in REACH_BOTH else [self.pair]:
            await pair.agree()

    async def clear_up(self):
        self.gates.ignores_cancellation = False
        for pair in self.pairs:
            await pair.real.delete()
            pair.forget()
        while self.gates.stragglers:
            await self.straggle()

    def odds(self):
        model = self.model
        doing = {"active": "calling" if model.now.calls else "asking"}.get(model.status)
        odds = ODDS.get(doing or model.status, ODDS["resting"])
        if model.status == "missing":
            return odds
        extras = {
            "straggle:4": self.gates.stragglers,
            "undo:6": self.pair.undos and not doing,
            "withdraw": model.queue,
            "repeat": self.pair.sent,
            "answer_late:5": self.timed_out(),
            "delete": len(self.story) % 5 == 0,
        }
        return " ".join([odds, *(name for name, is_possible in extras.items() if is_possible)])

    def fresh(self, kind):
        return f"{kind}-{next(self.numbers)}"

    def choose(self, options):
        self.story[-1] += f" {(chosen := self.pick(options))!r}"
        return chosen

    def maybe_text(self):
        return self.choose((None, None, self.fresh("text")))

    async def some_checkpoint(self):
        checkpoints = await checkpoints_of(self.real)
        assert len(checkpoints) == len(self.model.checkpoints)
        number = self.choose(range(len(checkpoints))[::-1])
        return number, checkpoints[number].id

    async def both(self, name, on_model, on_real):
        return name if await self.pair.both(on_model, on_real) else "refused"

    # The provider and the tools

    async def reply(self, outcome):
        await self.gates.find(self.pair.id, "model").open(outcome)

    async def say(self):
        self.model.model_says(text := self.fresh("reply"))
        await self.reply(Message.assistant(text))
        return "say"

    async def call(self):
        calls = {self.fresh("call"): self.choose(TOOLS) for _ in range(self.pick((1, 2, 2, 3)))}
        self.tools |= calls
        self.model.model_calls(calls)
        parts = (ToolCallPart(call_id=id, name=tool, text="{}") for id, tool in calls.items())
        await self.reply(Message(role="assistant", parts=tuple(parts)))
        return "call"

    async def stream(self):
        self.model.model_streams(text := self.fresh("word"))
        self.gates.find(self.pair.id, "model").on_delta("text", text)
        async for event in (events := (await self.real.run()).events()):
            if event.type == "text_delta" and text in event.text:
                break
        await events.aclose()
        return "stream"

    async def fail(self):
        self.model.model_fails(retryable=False)
        await self.reply(ProviderError("No.", ErrorCode.PROVIDER_BAD_REQUEST, retryable=False))
        return "fail"

    async def overload(self):
        self.model.model_fails(retryable=True)
        await self.reply(ProviderError("Later.", retryable=True))
        return "overload"

    async def finish(self, fails=False):
        gate = self.gates.find(self.pair.id, self.choose(self.model.held))
        self.model.tool_ends(gate.name, fails)
        await gate.open(ToolError("It broke.") if fails else "done")
        return "break_tool" if fails else f"finish {self.tools[gate.name]}"

    async def break_tool(self):
        return await self.finish(fails=True)

    async def straggle(self):
        """Work of a run that was stopped comes to its end, which must change nothing."""
        gate = self.gates.stragglers.pop(0)
        is_overtaken = any(held.session_id == gate.session_id for held in self.gates.held)
        if gate.name != "model":
            await gate.open("stale")
        elif next(self.numbers) % 2:
            gate.on_delta("text", "stale")
            await gate.open(Message.assistant("stale"))
        else:
            await gate.open(ProviderError("Stale.", retryable=False))
        kind = "request" if gate.name == "model" else "tool"
        return f"stale {kind} in a later run" if is_overtaken else "straggle"

    # Messages

    async def send(self, text, if_busy="error"):
        options = {"session_id": self.pair.id, "idempotency_key": text, "if_busy": if_busy}
        return await self.helix.execute("clerk", text, **options)

    async def execute(self, if_busy="error"):
        text, is_busy = self.fresh("text"), self.model.status == "active"
        outcomes = await self.pair.both(
            lambda: self.model.execute(text, if_busy), lambda: self.send(text, if_busy)
        )
        if not outcomes:
            return "refused"
        self.pair.sent.append((text, outcomes[1].id))
        return f"if_busy={if_busy}" if is_busy else "execute"

    async def queue(self):
        return await self.execute("queue")

    async def steer(self):
        return await self.execute("steer")

    async def barge_in(self):
        return await self.execute("interrupt")

    async def repeat(self):
        text, run_id = self.choose(self.pair.sent)
        assert (await self.send(text)).id == run_id
        return "repeat"

    async def withdraw(self):
        self.model.withdraw(index := self.choose(range(len(self.model.queue))))
        assert await self.real.withdraw((await self.real.queued())[index].id)
        return "withdraw"

    # Answers and deadlines

    def timed_out(self):
        now = self.model.now
        closed = [row.calls[0] for row in now.rows if row.text == "timeout"]
        unheard = [call_id for call_id in closed if call_id not in self.model.late]
        return unheard + [call.id for call in now.calls if call.result == "timeout"]

    async def answer(self, call_ids=()):
        known = [call_id for call_id, tool in self.tools.items() if tool in WAITS_FOR]
        waiting = [call.id for call in self.model.now.waiting]
        call_id = self.choose(call_ids or waiting * 8 + known[-4:] or ["call-unheard-of"])
        real, result = self.real, self.fresh("answer")
        if self.tools.get(call_id) == "refund":
            text = self.choose(("approved", "approved", "denied"))
            answered = await (real.approve if text == "approved" else real.deny)(call_id)
        elif (text := self.choose((result, result, "client_error"))) == result:
            answered = await real.submit_tool_result(call_id, result)
        else:
            answered = await real.submit_tool_result(call_id, error=text)
        runs = len(self.model.runs)
        assert answered.status == self.model.answer(call_id, text)
        assert bool(answered.run) == (len(self.model.runs) > runs)
        if answered.status != "accepted":
            return str(answered.status)
        return "replace a timeout" if call_ids else "answer" if text == result else text

    async def answer_late(self):
        return await self.answer(self.timed_out())

    async def wait(self):
        waiting = len(self.model.now.waiting)
        for pair in self.pairs:
            pair.model.pass_an_hour()
        await self.clock.advance(3600)
        return "time out" if len(self.model.now.waiting) < waiting else "wait"

    # Stopping, and going back

    async def interrupt(self):
        stopped = self.model.interrupt()
        assert await self.real.interrupt() == stopped
        return "interrupt" if stopped else "nothing to stop"

    async def cancel(self):
        stopped = self.model.cancel()
        assert await self.real.cancel() == stopped
        return "cancel" if stopped else "nothing to stop"

    async def resume(self):
        runs = len(self.model.runs)
        await self.pair.both(self.model.resume, self.real.resume)
        return "resume" if len(self.model.runs) > runs else "nothing to resume"

    async def resume_from(self):
        (number, checkpoint), text = await self.some_checkpoint(), self.maybe_text()
        return await self.both(
            "resume_from",
            lambda: self.model.resume_from(number, text),
            lambda: self.real.resume(text, from_checkpoint=checkpoint),
        )

    async def retry(self):
        is_named, text = self.pick((False, False, True)), self.maybe_text()
        number, checkpoint = await self.some_checkpoint() if is_named else (None, None)
        return await self.both(
            "retry",
            lambda: self.model.retry(number, text),
            lambda: self.real.retry(text, checkpoint_id=checkpoint),
        )

    async def edit(self):
        rows, text = self.model.now.rows, self.fresh("text")
        said = [index for index, row in enumerate(rows) if row.role == "user"]
        index = self.choose([*said * 4, *range(len(rows) + 1)])
        return await self.both(
            "edit", lambda: self.model.edit(index, text), lambda: self.real.edit(index, text)
        )

    async def rewind(self):
        number, checkpoint = await self.some_checkpoint()
        return await self.go_back("rewind", (self.model.checkpoints[number],), checkpoint)

    async def undo(self):
        return await self.go_back("undo", *self.pair.undos.pop())

    async def go_back(self, name, arguments, checkpoint):
        undo = await self.pair.both(
            lambda: self.model.rewind(*arguments), lambda: self.real.rewind(checkpoint)
        )
        if not undo:
            return "refused"
        if name == "rewind":
            self.pair.undos.append(undo)
        return name

    async def branch(self):
        """The copy takes the other session's id, whose stragglers may still be about."""
        await self.other.real.delete()
        self.other.forget()
        await self.other.agree()
        model, where = self.model, {}
        if (how := self.choose(("as it stands", "checkpoint", "index"))) == "checkpoint":
            number, where["checkpoint_id"] = await self.some_checkpoint()
        elif how == "index":
            where["message_index"] = self.choose(range(len(model.now.rows) + 1))

        def on_model():
            if how == "index":
                return model.branch(model.moment_at(where["message_index"]))
            return model.branch(model.checkpoints[number] if where else model.now)

        copies = await self.pair.both(
            on_model, lambda: self.real.branch(session_id=self.other.id, **where)
        )
        if not copies:
            return "refused"
        copy, real = copies
        self.other.forget(copy)
        is_kept = copy.checkpoints[-1].rows == copy.now.rows
        if not is_kept or len(await checkpoints_of(real)) > len(copy.checkpoints):
            copy.checkpoint()  # It needs one of its own only if it has none of this moment.
        return "branch"

    async def delete(self):
        assert await self.real.delete()
        self.pair.forget()
        return "delete"

    async def meddle(self):
        """Something that is out of turn, or wrong."""
        model, real, version = self.model, self.real, (await self.real.info()).version
        if model.status == "active":
            names = ("execute", "rewind", "resume_from", "retry", "edit")
            return await getattr(self, self.choose(names))()
        first = (await real.checkpoints())[0].id
        wrongs = [
            (lambda: real.rewind("nowhere"), "state_checkpoint_not_found"),
            (lambda: real.rewind(first, expected_version=version + 1), "state_already_running"),
            (lambda: real.resume(" "), "validation_error"),
            (real.retry, "validation_error"),
        ]
        for call in model.now.waiting:
            mistaken = real.submit_tool_result if call.tool == "refund" else real.approve
            wrongs.append((lambda answer=mistaken, id=call.id: answer(id), "validation_error"))
        if self.other.model.status != "missing":
            foreign = (await self.other.real.checkpoints())[0].id
            wrongs.append((lambda: real.rewind(foreign), "state_checkpoint_foreign"))
        await self.pair.is_refused(*wrongs[self.choose(range(len(wrongs)))])
        return "refused"
