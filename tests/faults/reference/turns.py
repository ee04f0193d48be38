"""The reference model of a turn: what a session does by itself, until it waits for the test."""

from dataclasses import replace

from tests.faults.reference.children import Parent
from tests.faults.reference.history import CONTINUE, Call, Moment, Row


class Turns(Parent):
    def __init__(self):
        super().__init__()
        self.status = "missing"
        self.now = Moment()
        self.runs = []
        """Each run's own status."""
        self.checkpoints = []
        self.followers = {}
        """By checkpoint, the user's message that last came right after it."""
        self.queue = []
        """Each is a mode and a text."""
        self.written = []
        """Its own rows. A branch begins with others, whose calls were answered elsewhere."""
        self.late = {}
        self.streamed = ""
        self.batch = []
        """The calls that a worker has been given. One approved meanwhile goes in the next."""
        self.effects = []
        """The model requests and tool bodies that have begun since the test last looked."""

    @property
    def held(self):
        """What stands at a gate: the model's request, or some calls."""
        if self.status == "active" and not self.now.calls:
            return ["model"]
        return [call.id for call in self.now.calls if call.started and call.is_runnable]

    def model_streams(self, text):
        self.streamed += text

    def model_says(self, text):
        self.add("assistant", text)
        if self.steers:
            self.checkpoint()
            self.go_on()
        else:
            self.change(ends_turn=True)
            self.checkpoint()
            self.end_turn("completed")

    def model_calls(self, calls):
        self.add("assistant", "", *calls)
        self.change(calls=tuple(Call(*call).opened() for call in calls.items()))
        for call in self.now.calls:
            self.command_child(call)
        self.take_results()
        self.go_on()

    def model_overspends(self, call_id):
        """Its call would pass a limit. This is a failure that leaves a result last."""
        self.add("assistant", "", call_id)
        self.add("tool", "not_executed", call_id)
        self.end_turn("failed")

    def model_fails(self, retryable):
        if retryable:
            self.go_on()
        else:
            self.end_turn("failed")

    def tool_ends(self, call_id, fails):
        if self.call(call_id).tool == "credit" and not fails:
            self.change(credits=self.now.credits + 1)
        self.change_call(call_id, result="tool_error" if fails else "done")
        self.go_on()

    def stopped_tool_ends(self, call_id):
        """Its result is news if the model has been told that the outcome is unknown."""
        call, row = self.call(call_id), self.now.result_of(call_id)
        if "may have run" in ((call and call.result) or (row and row.text) or ""):
            self.late.setdefault(call_id, "stale")

    def settle(self):
        """Do what follows from any change, in the whole tree, from the leaves up."""
        for child in self.children:
            child.settle()
        self.take_results()
        is_stuck = self.needs_someone and not self.has_running_child
        if self.status == "paused" and not is_stuck:
            self.begin_run()
        if self.status == "active" and self.now.calls:
            self.go_on()
        self.stop_orphans()

    @property
    def needs_someone(self):
        return bool(self.now.waiting or self.now.awaiting)

    def go_on(self):
        """Let calls and children run, then wait for people or close the step, then ask again."""
        if runnable := [call for call in self.now.calls if call.is_runnable]:
            return self.run_calls(runnable)
        if self.has_running_child:
            return None
        if self.needs_someone and not self.steers:
            return self.suspend()
        self.close_step()
        for text in self.take_steers():
            self.hear(text)
        self.tell_late_answers()
        self.streamed = ""
        self.effects.append(("model", self.now.rows))
        return None

    def suspend(self):
        why = "step_partial" if any(call.started for call in self.now.calls) else "client_tool"
        self.checkpoint()
        self.end_run(f"suspended_{'awaiting_children' if self.now.awaiting else why}", "paused")

    def run_calls(self, runnable):
        """Side by side, but those that take the state one after another."""
        batch = [call for call in runnable if call.id in self.batch] or runnable
        self.batch = [call.id for call in batch]
        behind = [call for call in batch if call.tool == "credit"][1:]
        for call in batch:
            if not call.started and call not in behind:
                self.change_call(call.id, started=True)
                self.effects.append((call.id, ()))

    def begin_turn(self, text, *more):
        self.close_step()
        self.hear(text)
        self.begin_run()
        for each in more:
            self.hear(each)
        self.go_on()

    def carry_on(self):
        self.begin_run()
        if not self.now.calls:
            self.tell_late_answers()
            if not self.now.rows or self.now.rows[-1].role == "assistant":
                self.add("notice", CONTINUE)
        self.change(ends_turn=False)
        self.go_on()

    def begin_run(self):
        self.change(runs=(*self.now.runs, len(self.runs)))
        self.runs.append("running")
        self.status, self.batch = "active", []

    def end_run(self, run_status, status):
        self.runs[-1], self.status, self.streamed = run_status, status, ""

    def end_turn(self, status):
        self.end_run(status, status)
        if self.queue:
            self.begin_turn(self.queue.pop(0)[1])

    def close_step(self):
        if self.now.calls:
            self.write_results("not_executed")
            self.checkpoint()

    def write_results(self, otherwise):
        """Every call gets exactly one result."""
        for call in self.now.calls:
            self.add("tool", call.cut_short(otherwise).result, call.id)
        self.change(calls=(), children=tuple(c for c in self.now.children if c.is_companion))

    def hear(self, text):
        self.tell_late_answers()
        for number in self.now.checkpoints:
            if not self.now.visible_after(self.checkpoints[number]):
                self.followers[number] = text
        self.add("user", text)
        self.change(ends_turn=False)

    def tell_late_answers(self):
        for call_id, text in self.late.items():
            result = self.now.result_of(call_id)
            is_told = Row("notice", text, (call_id,)) in self.now.rows
            told_instead = "may have run" if text == "stale" else "timeout"
            if result and told_instead in result.text and not is_told:
                self.add("notice", text, call_id)

    @property
    def steers(self):
        return [text for mode, text in self.queue if mode == "steer"]

    def take_steers(self):
        steers, self.queue = self.steers, [each for each in self.queue if each[0] != "steer"]
        return steers

    def checkpoint(self):
        self.change(checkpoints=(*self.now.checkpoints, len(self.checkpoints)))
        self.checkpoints.append(self.present())

    def add(self, role, text, *calls):
        self.change(rows=(*self.now.rows, Row(role, text, calls, before=self.present())))
        self.written.append(self.now.rows[-1])

    def call(self, call_id):
        return next((call for call in self.now.calls if call.id == call_id), None)

    def change_call(self, call_id, **changes):
        calls = (replace(c, **changes) if c.id == call_id else c for c in self.now.calls)
        self.change(calls=tuple(calls))

    def change(self, **changes):
        self.now = replace(self.now, **changes)
