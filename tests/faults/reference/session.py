"""The reference model of what a caller can do to a session. It shares no code with the product."""

from dataclasses import replace

from tests.faults.reference.history import UNFINISHED
from tests.faults.reference.turns import Turns


class Refused(Exception):
    """With the error's code. It is raised before anything has changed."""


def refuse(code, when):
    if when:
        raise Refused(code)


def copied(moment):
    """A moment as a branch has it. The model doesn't follow a copied child's checkpoints."""
    children = tuple(replace(child, moment=copied(child.moment)) for child in moment.children)
    return replace(moment, runs=(), checkpoints=(), children=children)


class Session(Turns):
    def execute(self, text, if_busy="error"):
        if self.status == "missing":
            self.checkpoint()
        if if_busy == "interrupt":
            self.interrupt_run(keeps_text=True)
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
        for child_id, child in self.born.items():
            if self.now.has_made(child_id) and child.knows(call_id):
                return child.answer(call_id, text)
        if call := self.call(call_id):
            if not (call.is_waiting or call.result == "timeout"):
                return "already_completed"
            approved = text == "approved"
            self.change_call(call_id, approved=approved, result=None if approved else text)
            return "accepted"
        result = self.now.result_of(call_id)
        if not any(result is row for row in self.written):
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

    def interrupt(self):
        if self.status == "paused":
            return False
        return self.interrupt_run(keeps_text=True) or self.interrupt_children()

    def interrupt_run(self, keeps_text=False):
        if self.status != "active":
            return False
        self.interrupt_children()
        return self.stop("interrupted", "interrupted", keeps_text)

    def interrupt_children(self):
        stopped = [c.interrupt_run() or c.interrupt_children() for c in self.children]
        return any(stopped)

    def cancel(self):
        return self.shut_down("cancelled", "failed", keeps_text=True)

    def shut_down(self, run_status="interrupted", status="interrupted", keeps_text=False):
        """Leave nothing running or waiting, here or below."""
        stopped = [child.shut_down() for child in self.children]
        if self.status in UNFINISHED:
            return self.stop(run_status, status, keeps_text)
        return any(stopped)

    def stop(self, run_status, status, keeps_text):
        self.effects.clear()  # A run that is started and stopped in one commit does nothing.
        if keeps_text and self.streamed and not self.now.calls:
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
            return
        said = self.now.visible_after(latest := self.checkpoints[self.now.checkpoints[-1]])
        if not said:
            self.restore(latest, keeps_companion=True)
        elif said[-1].role == "user":
            self.restore(said[-1].before, keeps_companion=True)
            text = text or said[-1].text
        self.start(text)

    def edit(self, index, text):
        self.refuse_if_running()
        rows = self.now.rows
        refuse("validation_error", index >= len(rows) or rows[index].role != "user")
        self.restart(rows[index].before, text)

    def rewind(self, moment, has_failed=False):
        """Gives the arguments that undo it."""
        self.refuse_if_running()
        undo = self.present(), self.status == "failed"
        self.restore(moment, has_failed)
        return undo

    def restore(self, moment, has_failed=False, keeps_companion=False):
        """Nothing runs afterwards, and what was running at that moment doesn't run again."""
        self.interrupt_run()
        self.now = replace(moment, calls=tuple(call.opened() for call in moment.calls))
        for then in moment.children:
            if not (keeps_companion and then.is_companion):
                child = self.born.get(then.id) or self.give_birth(then.id, is_copy=True)
                child.restore(then.moment, then.has_failed)
                child.queue = list(then.queue)
        for call in moment.calls:
            if call.is_runnable and (call.started or not call.approved):
                self.change_call(call.id, result=call.cut_short("not_executed").result)
        self.take_results()
        if self.needs_someone:
            self.status = "paused"
            return
        self.write_results("not_executed")
        self.status = "failed" if has_failed else "completed" if moment.ends_turn else "interrupted"

    def restart(self, moment, text):
        self.rewind(moment)
        self.start(text)

    def start(self, text):
        if text:
            self.begin_turn(text)
        else:
            self.carry_on()

    def moment_at(self, count):
        rows = self.now.rows
        refuse("validation_error", count < len(rows) and rows[count].role == "tool")
        return rows[count].before if count < len(rows) else self.present()

    def branch(self, moment):
        """The same history, with none of the runs, the queue and the late answers."""
        copy = Session()
        for row in moment.rows:
            before = copy.adopt(row.before)
            copy.change(rows=(*copy.now.rows, replace(row, before=before)))
        copy.checkpoints = [copy.adopt(self.checkpoints[n]) for n in moment.checkpoints]
        copy.now = copy.adopt(moment)
        copy.followers = {n: copy.message_after(n) for n in copy.now.checkpoints}
        copy.restore(copy.now)
        return copy

    def adopt(self, moment):
        checkpoints = tuple(range(len(moment.checkpoints)))
        rows = self.now.rows[: len(moment.rows)]
        return replace(copied(moment), rows=rows, checkpoints=checkpoints)

    def message_after(self, number):
        is_live = number in self.now.checkpoints
        if is_live and (rows := self.now.visible_after(self.checkpoints[number])):
            return rows[0].text if rows[0].role == "user" else None
        return self.followers.get(number)

    def refuse_if_running(self):
        refuse("state_already_running", self.status == "active")
