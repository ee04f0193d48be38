"""Every operation, done to a real session and to its model. Each says what came of it."""

from functools import partial
from itertools import count

from helix_temporal import Limits, ToolError
from helix_temporal.core.errors import ErrorCode, ProviderError
from helix_temporal.core.messages import Message
from tests.faults.reference.gates import call_of
from tests.faults.reference.history import WAITS_FOR
from tests.faults.reference.views import checkpoints_of

TOOLS = ("send", "credit", "credit", "ask", "ask", "refund", "refund", "ask_patiently")
CHILD_TOOLS = ("delegate", "delegate", "spawn")
COMPANION_TOOLS = ("tell", "tell", "join", "join", "join", "terminate")


class Operations:
    """Before each, a `Player` sets the attributes that say to whom it is done, and how."""

    pair = root = other = choose = None
    """The session, the top of its tree, the top of the other tree, and who makes the choices."""
    depth = 0

    def __init__(self, helix, clock, gates, patience):
        self.helix, self.clock, self.gates, self.patience = helix, clock, gates, patience
        self.numbers = count()
        self.tools = {}
        """The tool of each call that the model has made."""

    @property
    def model(self):
        return self.pair.model

    @property
    def real(self):
        return self.pair.real

    def fresh(self, kind):
        return f"{kind}-{next(self.numbers)}"

    def maybe_text(self):
        return self.fresh("text") if self.choose.word("", "", "text") else None

    async def some_checkpoint(self):
        """Counted from the newest."""
        checkpoints = await checkpoints_of(self.real)
        assert len(checkpoints) == len(self.model.checkpoints)
        numbers = range(len(checkpoints))[::-1]
        number = self.choose.one_of([*numbers, *numbers[:2]])
        return number, checkpoints[number].id

    async def both(self, name, on_model, on_real):
        return name if await self.pair.both(on_model, on_real) else "refused"

    # The provider and the tools

    async def reply(self, outcome):
        await self.gates.find(self.pair.id, "model").open(outcome)

    async def reply_with(self, calls):
        parts = tuple(call_of(*call) for call in calls.items())
        await self.reply(Message(role="assistant", parts=parts))

    async def say(self):
        self.model.model_says(text := self.fresh("reply"))
        await self.reply(Message.assistant(text))
        return "say"

    async def call(self):
        offered = TOOLS + CHILD_TOOLS * (self.depth < 2)
        offered += COMPANION_TOOLS if self.model.companion else ("join",)
        calls = {self.fresh("call"): tool for tool in self.choose.words(offered)}
        self.tools |= calls
        self.model.model_calls(calls)
        await self.reply_with(calls)
        return "call"

    async def overspend(self):
        self.model.model_overspends(call_id := self.fresh("call"))
        await self.real.set_limits(Limits(tool_calls=0))
        await self.reply_with({call_id: "send"})
        await self.real.set_limits(None)
        return "overspend"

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
        gate = self.gates.find(self.pair.id, self.choose.one_of(self.model.held))
        self.model.tool_ends(gate.name, fails)
        await gate.open(ToolError("It broke.") if fails else "done")
        return "break_tool" if fails else f"finish {self.tools[gate.name]}"

    async def break_tool(self):
        return await self.finish(fails=True)

    async def straggle(self):
        """Work of a run that was stopped comes to its end. At most, the model is told of that."""
        gate = self.gates.stragglers.pop(0)
        is_overtaken = any(held.session_id == gate.session_id for held in self.gates.held)
        if gate.name != "model":
            gate.model.stopped_tool_ends(gate.name)
            await gate.open("stale")
        elif self.choose.word("", "error"):
            await gate.open(ProviderError("Stale.", retryable=False))
        else:
            gate.on_delta("text", "stale")
            await gate.open(Message.assistant("stale"))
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
        text, run_id = self.choose.one_of(self.pair.sent)
        assert (await self.send(text)).id == run_id
        return "repeat"

    async def withdraw(self):
        self.model.withdraw(index := self.choose.one_of(range(len(self.model.queue))))
        assert await self.real.withdraw((await self.real.queued())[index].id)
        return "withdraw"

    # Answers and deadlines

    def timed_out(self):
        unheard = []
        for model in self.model.tree:
            closed = [row.calls[0] for row in model.now.rows if row.text == "timeout"]
            unheard += [call_id for call_id in closed if call_id not in model.late]
            unheard += [call.id for call in model.now.calls if call.result == "timeout"]
        return unheard

    async def answer(self, call_ids=()):
        known = [id for id, tool in self.tools.items() if tool in WAITS_FOR and self.can_tell(id)]
        waiting = [call.id for call in self.model.pending]
        call_id = self.choose.one_of(call_ids or waiting * 8 + known[-4:] or ["call-unheard-of"])
        real, result = self.real, self.fresh("answer")
        if self.tools.get(call_id) == "refund":
            text = self.choose.word("approved", "approved", "denied")
            answered = await (real.approve if text == "approved" else real.deny)(call_id)
        elif (text := self.choose.word(result, result, "client_error")) == result:
            answered = await real.submit_tool_result(call_id, result)
        else:
            answered = await real.submit_tool_result(call_id, error=text)
        runs, is_own = len(self.model.runs), self.model.now.has_made(call_id)
        assert answered.status == self.model.answer(call_id, text)
        self.root.model.settle()
        assert bool(answered.run) == (len(self.model.runs) > runs)
        if answered.status != "accepted":
            return str(answered.status)
        outcome = "replace a timeout" if call_ids else "answer" if text == result else text
        return outcome if is_own else f"{outcome} for a child"

    def can_tell(self, call_id):
        """The model doesn't follow a child that only a branch's past has, nor so its calls."""
        tree = self.model.tree
        starts = (id for id, tool in self.tools.items() if tool in CHILD_TOOLS)
        is_lost = (m.now.has_made(id) and id not in m.born for id in starts for m in tree)
        return self.model.knows(call_id) or not any(is_lost)

    async def answer_late(self):
        return await self.answer(self.timed_out())

    async def wait(self):
        waiting = len(self.model.pending)
        for model in self.root.model.tree + self.other.model.tree:
            model.pass_an_hour()
        await self.clock.advance(3600)
        return "time out" if len(self.model.pending) < waiting else "wait"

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
        is_named, text = self.choose.word("", "", "checkpoint"), self.maybe_text()
        number, checkpoint = await self.some_checkpoint() if is_named else (None, None)
        return await self.both(
            "retry",
            lambda: self.model.retry(number, text),
            lambda: self.real.retry(text, checkpoint_id=checkpoint),
        )

    async def edit(self):
        rows, text = self.model.now.rows, self.fresh("text")
        said = [index for index, row in enumerate(rows) if row.role == "user"]
        index = self.choose.one_of([*said[::-1] * 4, *range(len(rows) + 1)])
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
        await self.other.agree(self.patience)
        model, where = self.model, {}
        if (how := self.choose.word("", "checkpoint", "index")) == "checkpoint":
            number, where["checkpoint_id"] = await self.some_checkpoint()
        elif how == "index":
            # Where no moment is kept, a companion is as it was at some earlier one.
            rows = model.now.rows
            cuts = [n for n, row in enumerate(rows) if row.role == "user" or not model.companion]
            where["message_index"] = self.choose.one_of([len(rows), *cuts[::-1]])

        def on_model():
            if how == "index":
                return model.branch(model.moment_at(where["message_index"]))
            return model.branch(model.checkpoints[number] if where else model.present())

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

    # What must be refused

    async def meddle(self):
        """Something that is out of turn, or wrong."""
        model, real, version = self.model, self.real, (await self.real.info()).version
        if model.status == "active":
            names = ("execute", "rewind", "resume_from", "retry", "edit")
            return await getattr(self, self.choose.word(*names))()
        first = (await real.checkpoints())[0].id
        wrongs = [
            ("state_checkpoint_not_found", partial(real.rewind, "nowhere")),
            ("state_already_running", partial(real.rewind, first, expected_version=version + 1)),
            ("validation_error", partial(real.resume, " ")),
        ]
        if model.status != "failed":
            wrongs.append(("validation_error", real.retry))
        for call in model.pending:
            mistaken = real.submit_tool_result if call.tool == "refund" else real.approve
            wrongs.append(("validation_error", partial(mistaken, call.id)))
        if self.other.model.status != "missing":
            foreign = (await self.other.real.checkpoints())[0].id
            wrongs.append(("state_checkpoint_foreign", partial(real.rewind, foreign)))
        await self.pair.is_refused(*self.choose.one_of(wrongs))
        return "refused"

    async def drive(self):
        """All that only a child's parent may do to it."""
        model, real = self.model, self.real
        attempts = [real.delete, partial(self.send, "text", "queue"), partial(real.withdraw, "id")]
        if model.status != "active":
            latest = (await real.checkpoints())[-1].id
            attempts += [
                real.retry,
                partial(real.retry, "text"),
                partial(real.edit, 0, "text"),
                partial(real.rewind, latest),
                partial(real.resume, from_checkpoint=latest),
            ]
        if model.status == "interrupted" or (model.status == "completed" and model.queue):
            attempts.append(real.resume)
        await self.pair.is_refused("validation_error", *attempts)
        return f"drive when {model.status}"
