"""The programs in these how-tos print what their pages lead a reader to expect."""

import pytest

from tests.cloudflare.miniflare import TOKEN
from tests.support.howtos import run_howto

SENT = "".join(f"I was sent {count} messages.\n" for count in (1, 3, 5, 4))

PRINTED = {
    "agents.md": "Lookups so far: 1.\n",
    "callers.md": "Ada of acme has 2 orders.\n",
    "context.md": f"{SENT}9 are stored.\n",
    "durable-tools.md": "Welcome, Ada!\nsleep\nHow was your week, Ada?\nDone.\n",
    "engines.md": "Hello.\n",
    "flow-control.md": "Here is the summary.\n6 reports are done.\n",
    "guardrails.md": "validation_input_denied\nVisa ****-1111\n",
    "handoffs.md": "Billing here.\nBilling here.\ntriage -> billing\n",
    "hooks.md": "refund-1 refund denied\nA manager will call you.\n",
    "later.md": "It ships today.\nDid your parcel come?\n",
    "limits.md": "framework_usage_limit\nThere is none.\n",
    "memory.md": "Ada is allergic to peanuts.\n[]\n",
    "porting.md": '{"withdraw":70}\nDone. Bank(balance=20)\n',
    "repositories.md": "['notes']\n",
    "sandbox.md": "/workspace/.venv/bin/python\n",
    "send-event.md": "delivered ('s',)\nrepeat ()\nThank you!\n",
    "schedules.md": "7 Nothing is overdue.\n",
    "tenants.md": "free: look_up\npro: look_up, refund\n",
    "traces.md": "execute greeter\nchat scripted\ninvoke_agent greeter\n",
}


@pytest.mark.parametrize("page", PRINTED)
async def test_a_how_to_runs(page, tmp_path, temporal_address):
    printed = await run_howto(page, tmp_path, {"HELIX_TEMPORAL": temporal_address})

    assert sorted(printed.splitlines()) == sorted(PRINTED[page].splitlines())


@pytest.mark.cloudflare
@pytest.mark.full
async def test_the_how_to_for_cloudflare_runs(tmp_path, do_url):
    env = {"HELIX_ENGINE": "cloudflare", "HELIX_CLOUDFLARE_TOKEN": TOKEN}
    env["HELIX_STORE"] = do_url.replace(f":{TOKEN}@", "")

    assert await run_howto("cloudflare.md", tmp_path, env) == "Hello.\n"
