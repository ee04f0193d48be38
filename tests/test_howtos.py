"""The programs in these how-tos print what their pages lead a reader to expect.

To have a page's program run, add a line to `PRINTED`. If the program names a provider's model,
add the model's replies to `REPLIES`.
"""

import pytest

from tests.cloudflare.miniflare import TOKEN
from tests.support.howtos import run_howto
from tests.support.wire import Call, Reply, Wire

SENT = "".join(f"I was sent {count} messages.\n" for count in (1, 3, 5, 4))

PRINTED = {
    "start/sessions.md": f"Lima.\ncompleted: Santiago.\n{['user', 'assistant'] * 2}\n",
    "start/agents.md": "Lookups so far: 1.\n",
    "how-to/answers.md": "refund {'order': 'A1', 'amount': 500}\nYour money is on its way.\n",
    "how-to/callers.md": "Ada of acme has 2 orders.\n",
    "how-to/children.md": "The searcher says that they dance.\n['searcher']\n",
    "how-to/context.md": f"{SENT}9 are stored.\n",
    "how-to/control.md": "Booked: a flight\nBooked: a hotel\n",
    "how-to/durable-tools.md": "Welcome, Ada!\nsleep\nHow was your week, Ada?\nDone.\n",
    "operate/engines.md": "Hello.\n",
    "how-to/finishing.md": "False We need those tests.\n",
    "how-to/flow-control.md": "Here is the summary.\n6 reports are done.\n",
    "how-to/frontends.md": "You owe nothing.\n",
    "how-to/guardrails.md": "validation_input_denied\nVisa ****-1111\n",
    "how-to/handoffs.md": "Billing here.\nBilling here.\ntriage -> billing\n",
    "how-to/hooks.md": "refund-1 refund denied\nA manager will call you.\n",
    "how-to/later.md": "It ships today.\nDid your parcel come?\n",
    "how-to/memory.md": "Ada is allergic to peanuts.\n[]\n",
    "start/porting.md": '{"withdraw":70}\nDone. Bank(balance=20)\n',
    "how-to/replay.md": "It calls cancel in place of refund.\n",
    "how-to/repositories.md": "['notes']\n",
    "how-to/sandbox.md": "/workspace/.venv/bin/python\n",
    "how-to/send-event.md": "delivered ('s',)\nrepeat ()\nThank you!\n",
    "how-to/schedules.md": "7 Nothing is overdue.\n",
    "how-to/tenants.md": "free: look_up\npro: look_up, refund\n",
    "how-to/usage.md": "framework_usage_limit\nThere is none.\n",
    "how-to/workflows.md": "Pay it.\n",
    "how-to/workspaces.md": "Hello, world\n",
    "operate/monitoring.md": "execute greeter\nchat scripted\ninvoke_agent greeter\n",
}


def refund_unless_told_to_cancel(request):
    """A replay asks for its steps at once, so these replies can't go by order."""
    if request.conversation[-1].call_id:
        return "Done."
    return Reply(Call("cancel" if "cancel" in request.instructions else "refund", {"order": "A1"}))


COMMIT = "echo fixed > notes && git add -A && git commit -qm Fix"
VENV = "python3 -m venv --without-pip .venv && . .venv/bin/activate && command -v python >found"

# What the providers' stand-in answers, in order.
REPLIES = {
    "start/sessions.md": ["Lima.", "Santiago."],
    "how-to/answers.md": [
        Reply(Call("refund", {"order": "A1", "amount": 500})),
        "Your money is on its way.",
    ],
    "how-to/children.md": [
        Reply(Call("subagent__searcher", {"message": "How do bees give directions?"})),
        "They dance.",
        "The searcher says that they dance.",
    ],
    "how-to/finishing.md": [
        Reply(Call("__finish__", {"approved": False, "reason": "We need those tests."}))
    ],
    "how-to/flow-control.md": ["Here is the summary."] * 7,
    "how-to/replay.md": [refund_unless_told_to_cancel],
    "how-to/repositories.md": [Reply(Call("shell", {"command": COMMIT})), "Done."],
    "how-to/sandbox.md": [Reply(Call("shell", {"command": VENV})), "Done."],
    "how-to/workflows.md": [Reply(Call("__finish__", {"covered": True}))],
    "how-to/workspaces.md": [
        Reply(Call("edit_file", {"path": "note.txt", "old": "Helo", "new": "Hello"})),
        "Fixed.",
    ],
}

# The pages whose later blocks are run too, and which blocks.
BLOCKS = {
    "how-to/durable-tools.md": slice(None),
    "how-to/hooks.md": slice(None),
    "how-to/sandbox.md": slice(None),
    "how-to/usage.md": slice(1, 3),
    "how-to/workspaces.md": slice(None),
}

# The others run on the process engine, which starts sooner.
ON_TEMPORAL = {"how-to/workflows.md", "operate/engines.md", "operate/monitoring.md"}


@pytest.mark.parametrize("page", PRINTED)
async def test_a_how_to_runs(page, tmp_path, request):
    env = {"HELIX_ENGINE": "process"}
    if page in ON_TEMPORAL:
        env = {"HELIX_TEMPORAL": request.getfixturevalue("temporal_address")}

    with Wire(*REPLIES.get(page, ())) as wire:
        printed = await run_howto(page, tmp_path, env | wire.env, BLOCKS.get(page))

    assert sorted(printed.splitlines()) == sorted(PRINTED[page].splitlines())


@pytest.mark.cloudflare
@pytest.mark.full
async def test_the_how_to_for_cloudflare_runs(tmp_path, do_url):
    env = {"HELIX_ENGINE": "cloudflare", "HELIX_CLOUDFLARE_TOKEN": TOKEN}
    env["HELIX_STORE"] = do_url.replace(f":{TOKEN}@", "")

    assert await run_howto("operate/cloudflare.md", tmp_path, env) == "Hello.\n"
