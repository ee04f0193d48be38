"""`helix demo`: kills a worker in mid-turn, rewinds, and shows that nothing is lost or repeated."""

import asyncio
import os
import sys
from contextlib import aclosing
from json import dumps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from cyclopts import Parameter

from helix_temporal import Helix, HelixError, Run, Session, connect
from helix_temporal.engine.choice import TEMPORAL, EngineKind, engine_of
from helix_temporal.models import resolve_model
from helix_workers.cli.demo import shop
from helix_workers.cli.demo.workers import Workers
from helix_workers.cli.exit_codes import FAILED, OK, UsageError
from helix_workers.cli.options import ModelName
from helix_workers.cli.output.logging import show_warnings
from helix_workers.cli.output.terminal import Terminal, counted, standard_terminal
from helix_workers.cli.output.transcript import TranscriptPrinter
from helix_workers.cli.signals import until_signalled

KILL_AFTER_CHARACTERS = 30
TURN_TIMEOUT = 300


def demo(
    *,
    model: ModelName = None,
    engine: Annotated[str, Parameter(help="`temporal`, `dbos` or `process`.")] = TEMPORAL.name,
) -> int:
    """Run the demo on embedded services in a temporary folder, whatever is configured."""
    if engine == "cloudflare":
        raise UsageError("The demo starts its own services, and can't start a Cloudflare Worker.")
    if model is not None:
        resolve_model(model)
    _clear_settings()
    kind, terminal = engine_of({"engine": engine}), Terminal(sys.stdout, sys.stdout)
    show_warnings(standard_terminal(), {"engine": engine})
    return until_signalled(_demo(model, kind, terminal), must_clean_up=True)


def _clear_settings() -> None:
    for name in list(os.environ):
        if name.upper().startswith(("HELIX_", "TEMPORAL_")) and name != "HELIX_PROGRAMS_DIR":
            del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull


async def _demo(model: str | None, kind: EngineKind, terminal: Terminal) -> int:
    terminal.note("An agent fulfils an order, and its worker is killed halfway through.", "bold")
    if model is None:
        terminal.note("The model is scripted; pass --model for a real one. All the rest is real.")
    with TemporaryDirectory(prefix="helix-demo-") as name:
        folder = Path(name)
        started = "Temporal and a worker" if kind is TEMPORAL else f"a worker on {kind.title}"
        _narrate(terminal, f"1. Start {started}.")
        async with (
            connect(engine=kind.name, data_dir=folder) as helix,
            Workers(folder, model, kind.name) as workers,
        ):
            terminal.note(f"Worker 1 is process {await workers.start()}.")
            _narrate(terminal, f'2. Ask the agent: "{shop.REQUEST}"')
            run = await helix.execute(shop.agent.name, shop.REQUEST)
            try:
                async with asyncio.timeout(TURN_TIMEOUT):
                    await _follow_and_kill(helix, run, workers, terminal)
            except TimeoutError:
                raise HelixError(f"The turn did not finish in {TURN_TIMEOUT} s.") from None
            await _rewind_and_undo(helix.session(run.session_id), terminal)
            return audit(folder / shop.LEDGER, workers.pids, terminal)


async def _follow_and_kill(helix: Helix, run: Run, workers: Workers, terminal: Terminal) -> None:
    transcript = TranscriptPrinter(terminal, helix.store)
    has_acted = was_killed = was_cut_off = False
    async with aclosing(run.events()) as events:
        async for event in events:
            await transcript.show(event)
            has_acted |= event.type == "tool_end" and event.error_code is None
            was_cut_off |= event.type == "step_reset" and was_killed
            if has_acted and not was_killed and len(transcript.streamed) > KILL_AFTER_CHARACTERS:
                was_killed = True
                await _replace_worker(workers, terminal)
    if error := (await run.result()).error:
        raise HelixError(error.message, error.code)
    if not was_cut_off:
        raise HelixError("The model finished before it could be cut off. Run the demo again.")


async def _replace_worker(workers: Workers, terminal: Terminal) -> None:
    await workers.kill()
    _narrate(terminal, "3. A tool has run and the model is in mid-sentence. Kill the worker.")
    terminal.note(f"kill -9 {workers.pids[0]}", "red")
    _narrate(terminal, "4. Start another. It takes over once the first one is missed.")
    terminal.note(f"Worker 2 is process {await workers.start()}.")


async def _rewind_and_undo(session: Session, terminal: Terminal) -> None:
    async def show(moment: str) -> None:
        info = await session.info()
        messages = counted(info.message_count, "message")
        terminal.note(f"{moment:<8} {messages}, state {dumps(info.state)}", style="")

    _narrate(terminal, "5. Rewind to the first step, and undo that. The state goes along.")
    await show("now")
    first_step = next(each for each in await session.checkpoints() if each.kind == "step")
    undo = await session.rewind(first_step.id)
    await show("rewound")
    await session.rewind(undo)
    await show("undone")


def audit(ledger: Path, pids: list[int], terminal: Terminal) -> int:
    """Check in the tools' ledger file that each ran exactly once. Returns the exit status."""
    _narrate(terminal, "6. Count the lines that the tools appended to their own ledger file.")
    entries = shop.read_ledger(ledger)
    runs = {name: [pid for tool, pid in entries if tool == name] for name in shop.agent.toolbox}
    for name, processes in runs.items():
        times = counted(len(processes), "time")
        places = "".join(f", on worker {pids.index(pid) + 1}" for pid in processes)
        terminal.note(f"{name} ran {times}{places}", style="")
    if any(len(processes) != 1 for processes in runs.values()):
        _narrate(terminal, "Each tool should have run exactly once.", "bold red")
        return FAILED
    _narrate(terminal, "The turn finished on the new worker, and no tool ran twice.", "bold green")
    return OK


def _narrate(terminal: Terminal, text: str, style: str = "bold") -> None:
    terminal.note(f"\n{text}", style)
