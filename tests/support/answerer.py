"""A process that connects, waits for a line, and then answers each call with the call's own id."""

import asyncio
import json
import sys

from helix_temporal import connect


async def main(session_id, *call_ids):
    async with connect() as helix:
        session = helix.session(session_id)
        print("ready", flush=True)
        await asyncio.to_thread(input)
        answers = await asyncio.gather(*(session.submit_tool_result(c, result=c) for c in call_ids))
        print(json.dumps([(answer.status, answer.run and answer.run.id) for answer in answers]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
