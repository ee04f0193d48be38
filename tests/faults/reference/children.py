"""The reference model of a session's children: its sub-agents, and one companion at a time."""

from dataclasses import replace

from tests.faults.reference.history import UNFINISHED, Child


class Parent:
    """A part of `Session`. Each child is a `Session` too."""

    def __init__(self):
        self.born = {}
        """Every child that it has had, by the call that started it."""
        self.is_copy = False
        """It is a child that came with a branch of its parent."""

    @property
    def children(self):
        return [self.born[child.id] for child in self.now.children]

    @property
    def tree(self):
        """Itself, and every descendant that it has had."""
        return [self, *(each for child in self.born.values() for each in child.tree)]

    @property
    def pending(self):
        return self.now.waiting + [call for child in self.children for call in child.pending]

    @property
    def has_running_child(self):
        return any(self.born[call.child].status == "active" for call in self.now.awaiting)

    @property
    def companion(self):
        return next((child for child in self.now.children if child.is_companion), None)

    def knows(self, call_id):
        return any(each.now.has_made(call_id) for each in self.tree)

    def present(self):
        """This moment, with the whole tree in it."""

        def as_it_is(view, child):
            has_failed, queue = child.status == "failed", tuple(child.queue)
            return replace(view, moment=child.present(), has_failed=has_failed, queue=queue)

        return replace(self.now, children=tuple(map(as_it_is, self.now.children, self.children)))

    def give_birth(self, call_id, is_copy=False):
        self.born[call_id] = child = type(self)()
        child.is_copy = is_copy
        return child

    def start_child(self, call_id, is_companion):
        self.give_birth(call_id).execute(call_id)
        self.change(children=(*self.now.children, Child(call_id, is_companion)))

    def command_child(self, call):
        """Do what a call asks of a child, if it asks anything."""
        if call.tool == "delegate":
            self.start_child(call.id, is_companion=False)
            self.change_call(call.id, child=call.id, started=True)
        elif call.tool == "join" and self.companion:
            self.change_call(call.id, child=self.companion.id)
        elif call.tool in ("spawn", "tell", "terminate", "join"):
            is_done = call.tool != "join" and getattr(self, call.tool)(call.id)
            result = self.companion_status() if is_done else "invalid_arguments"
            self.change_call(call.id, result=result)

    def spawn(self, call_id):
        self.take_results()
        if self.companion and not self.companion.terminated:
            return False
        self.change(children=tuple(c for c in self.now.children if not c.is_companion))
        self.start_child(call_id, is_companion=True)
        return True

    def tell(self, call_id):
        if not self.companion or self.companion.terminated:
            return False
        child = self.born[self.companion.id]
        child.queue.append(("queue", call_id))
        if child.status not in UNFINISHED:
            child.begin_turn(child.queue.pop(0)[1])
        return True

    def terminate(self, call_id):
        if not self.companion:
            return False
        self.born[self.companion.id].shut_down()
        children = (replace(child, terminated=child.is_companion) for child in self.now.children)
        self.change(children=tuple(children))
        return True

    def companion_status(self):
        status = "terminated" if self.companion.terminated else self.born[self.companion.id].status
        return {"active": "running", "paused": "waiting_for_user"}.get(status, status)

    def take_results(self):
        """A child that has come to rest answers the calls that wait for it."""
        for call in self.now.awaiting:
            if (child := self.born[call.child]).status in UNFINISHED:
                continue
            if call.tool == "join":
                result = self.companion_status()
            else:
                errors = {"failed": "child_failed", "interrupted": "run_stopped"}
                result = errors.get(child.status, child.status)
            output = child.now.rows[-1].text
            self.change_call(call.id, result=output if result == "completed" else result)

    def stop_orphans(self):
        """Nothing runs or waits in a child that its parent no longer has."""
        for child in self.born.values():
            if child not in self.children:
                child.shut_down()
            child.stop_orphans()
