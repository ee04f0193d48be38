"""Whatever the OpenAPI document allows, and much that it doesn't, gets no 5xx."""

import asyncio
import sys

from helix_temporal import Agent, tool
from helix_temporal.testing import ScriptedModel, call
from tests.support.looking import pause

# Some requests name a real session and agent, so that they get past the 404.
CONFIG = """
[dictionaries.sessions]
values = ["s"]
[dictionaries.agents]
values = ["a"]
[dictionaries.calls]
values = ["CALL"]
[dictionaries.checkpoints]
values = ["CHECKPOINT"]
[parameters]
"body.call_id" = { dictionary = "calls", probability = 0.7 }
"body.checkpoint_id" = { dictionary = "checkpoints", probability = 0.7 }
"query.from_checkpoint_id" = { dictionary = "checkpoints", probability = 0.7 }
"query.follow" = false
"path.session_id" = { dictionary = "sessions", probability = 0.7 }
"path.agent" = { dictionary = "agents", probability = 0.7 }
"body.agent" = { dictionary = "agents", probability = 0.7 }
"""


@tool(client=True)
def ask() -> str: ...


async def test_schemathesis_finds_no_server_error(serve, site, tmp_path):
    helix = await serve(Agent("a", model=ScriptedModel(call("ask"), lambda _: "ok"), tools=[ask]))
    session, [call_id] = await pause(helix)
    config = CONFIG.replace("CALL", call_id).replace(
        "CHECKPOINT", (await session.checkpoints())[-1].id
    )
    url = (await site(helix)).base_url
    (tmp_path / "schemathesis.toml").write_text(config)

    fuzzer = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{url}/api/openapi.json"),
        *("--checks=not_a_server_error", "--phases=fuzzing", "--max-examples=12", "--seed=9"),
        "--exclude-operation-id=delete_session",  # It would take the session from the rest.
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    report = (await fuzzer.communicate())[0].decode()

    assert fuzzer.returncode == 0, report
    assert (await helix.session("s").info()).version > 2, report
