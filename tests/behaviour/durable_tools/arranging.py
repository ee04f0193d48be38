"""An agent that calls durable tools, and ways to wake it and read its result."""

from datetime import timedelta

from helix_temporal import Agent, ToolContext, tool
from helix_temporal.testing import ScriptedModel, call
from helix_workers.testing import Clock, in_process
from tests.support.looking import results

DAY = timedelta(days=1)


def calling(*bodies, **options):
    """An agent that calls these tools in one step. A plain function is made a durable tool."""
    tools = [each if hasattr(each, "schema") else tool(each, durable=True) for each in bodies]

    def reply(request):
        is_new = request.messages[-1].role == "user" and request.messages[-1].text == "go"
        return [call(each.name) for each in tools] if is_new else "done"

    return Agent("a", model=ScriptedModel(reply), tools=tools, **options)


async def rested(helix, session_id="s"):
    """The outcome of the latest run."""
    return await (await helix.session(session_id).run()).result()


async def wake(helix, clock):
    await clock.jump_to_deadline()
    return await rested(helix)


async def only_result(helix):
    [result] = await results(helix)
    return result.error_code, result.text


async def run_through_a_restart(body, gate, store_url):
    """Stop the worker once `body` has reached `gate`, and give its result from the next worker."""
    async with in_process([calling(body)], store=store_url) as helix:
        await helix.execute("a", "go", session_id="s")
        await gate.reached()
    gate.open()
    clock = Clock()
    async with in_process([calling(body)], store=store_url, clock=clock) as helix:
        await clock.advance(60)
        await rested(helix)
        return await only_result(helix)


def reminding(done, pause=DAY):
    async def remind(ctx: ToolContext) -> str:
        await ctx.step("write", lambda: done.append("write"))
        await ctx.sleep(pause)
        await ctx.step("follow up", lambda: done.append("follow up"))
        return "reminded"

    return remind
