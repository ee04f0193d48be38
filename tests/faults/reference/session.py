"""The reference model of what a caller can do to a session. It shares no code with the product."""

from dataclasses import replace

from tests.faults.reference.turns import Turns


class Refused(Exception):
    """With the error's code. It is raised before anything has changed."""


def refuse(code, when):
    if when:
        raise Refused(code)


class Session(Turns):
    inherited = ()
    """A branch's first rows. Their calls were answered in another session."""

    def execute(self, text, if_busy="error"):
        if self.status == "missing":
            self.checkpoint()
        if if_busy == "interrupt":
            self.interrupt()
        if self.status == "active":
            refuse("state_already_running", if_busy == "error")
            self.queue.append((if_busy, text))
        elif if_busy == "queue" and self.queue:
            self.queue.append((if_busy, text))
            if self.status != "paused":
                self.begin_turn(self.queue.pop(0)[1])
        else:
            self.begin_turn(*self.take_steers(), text)

    def withdraw(self, index):
        del self.queue[index]

    def answer(self, call_id, text):
        """`text` is a client's result, `client_error`, `approved` or `denied`."""
        if call := self.call(call_id):
            if not (call.is_waiting or call.result == "timeout"):
                return "already_completed"
            approved = text == "approved"
            self.change_call(call_id, approved=approved, result=None if approved else text)
            self.after_answers()
            return "accepted"
        result = self.now.result_of(call_id)
        if result is None or any(result is row for row in self.inherited):
            return "unknown_tool_call"
        if result.text != "timeout" or call_id in self.late:
            return "already_completed"
        self.late[call_id] = text
        return "late_answer_after_timeout"

    def pass_an_hour(self):
        for call in self.now.waiting:
            if call.hours_left:
                left = call.hours_left - 1
                self.change_call(call.id, hours_left=left, result=None if left else "timeout")
        self.after_answers()

    def after_answers(self):
        if self.status == "paused" and not self.now.waiting:
            self.begin_run()
            self.go_on()

    def interrupt(self):
        return self.status == "active" and self.stop("interrupted", "interrupted")

    def cancel(self):
        return self.status in ("active", "paused") and self.stop("cancelled", "failed")

    def stop(self, run_status, status):
        if self.streamed and not self.now.calls:
            self.add("assistant", self.streamed)
        self.write_results("run_stopped")
        self.checkpoint()
        if len(self.runs) - 1 in self.now.runs and self.runs[-1].startswith(("run", "suspended")):
            self.end_run(run_status, status)
        self.status = status
        return True

    def resume(self):
        self.refuse_if_running()
        runs = [self.runs[number] for number in self.now.runs]
        is_suspended = runs and runs[-1].startswith("suspended")
        if self.status == "interrupted" and not self.now.rows:
            self.resume_from(self.now.checkpoints[-1], None)
        elif self.status == "interrupted" or (self.status == "paused" and not is_suspended):
            self.carry_on()
        elif self.status == "completed" and self.queue:
            self.begin_turn(self.queue.pop(0)[1])
        else:
            refuse("state_run_not_found", not runs)

    def resume_from(self, number, text):
        target = self.checkpoints[number]
        if target.ends_turn or not target.rows:
            text = text or self.message_after(number)
        self.restart(target, text)

    def retry(self, number, text):
        self.refuse_if_running()
        refuse("validation_error", self.status != "failed")
        if number is not None:
            self.restart(self.checkpoints[number], text or self.message_after(number))
        elif said := self.now.visible_after(latest := self.checkpoints[self.now.checkpoints[-1]]):
            self.restart(said[-1].before, text or said[-1].text)
        else:
            self.restart(latest, text)

    def edit(self, index, text):
        self.refuse_if_running()
        rows = self.now.rows
        refuse("validation_error", index >= len(rows) or rows[index].role != "user")
        self.restart(rows[index].before, text)

    def rewind(self, moment, has_failed=False):
        """Gives the arguments that undo it."""
        self.refuse_if_running()
        undo = self.now, self.status == "failed"
        self.now = replace(moment, calls=tuple(call.opened() for call in moment.calls))
        if self.now.waiting:
            self.status = "paused"
        else:
            self.status = (
                "failed" if has_failed else "completed" if moment.ends_turn else "interrupted"
            )
        return undo

    def restart(self, moment, text):
        self.rewind(moment)
        if text:
            self.begin_turn(text)
        else:
            self.carry_on()

    def moment_at(self, count):
        rows = self.now.rows
        refuse("validation_error", count < len(rows) and rows[count].role == "tool")
        return rows[count].before if count < len(rows) else self.now

    def branch(self, moment):
        """The same history, with none of the runs, the queue and the late answers."""
        copy = Session()
        for row in moment.rows:
            before = copy.adopt(row.before)
            copy.change(rows=(*copy.now.rows, replace(row, before=before)))
        copy.inherited = copy.now.rows
        copy.checkpoints = [copy.adopt(self.checkpoints[n]) for n in moment.checkpoints]
        copy.now = copy.adopt(moment)
        copy.followers = {n: copy.message_after(n) for n in copy.now.checkpoints}
        for call in moment.calls:  # What the original's run is doing, the copy must not do again.
            if call.is_runnable and (call.started or not call.approved):
                copy.change_call(call.id, result=call.cut_short("not_executed").result)
        if not moment.waiting:
            copy.write_results("not_executed")
        copy.rewind(copy.now)
        return copy

    def adopt(self, moment):
        checkpoints = tuple(range(len(moment.checkpoints)))
        rows = self.now.rows[: len(moment.rows)]
        return replace(moment, rows=rows, runs=(), checkpoints=checkpoints)

    def message_after(self, number):
        is_live = number in self.now.checkpoints
        if is_live and (rows := self.now.visible_after(self.checkpoints[number])):
            return rows[0].text if rows[0].role == "user" else None
        return self.followers.get(number)

    def refuse_if_running(self):
        refuse("state_already_running", self.status == "active")
