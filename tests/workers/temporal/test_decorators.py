"""The private names of Temporal's SDK that we read. These fail if a release changes them."""

from temporalio import activity, workflow

from helix_workers.temporal.decorators import is_activity, own_loop, workflow_name


@workflow.defn(name="Renamed")
class TakesInput:
    @workflow.init
    def __init__(self, wire):
        self.wire = wire

    @workflow.run
    async def go(self, wire):
        return self.wire, wire


@activity.defn
async def audit(): ...


def test_decorated_classes_and_functions_are_told_from_others():
    assert (workflow_name(TakesInput), workflow_name(int)) == ("Renamed", None)
    assert (is_activity(audit), is_activity(own_loop)) == (True, False)


async def test_a_workflow_class_runs_with_its_input_and_no_server():
    name, run = own_loop(TakesInput)

    assert (name, await run("input")) == ("Renamed", ("input", "input"))
