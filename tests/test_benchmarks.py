"""The benchmarks still run, at a toy size and without the peers. No time is asserted."""

import asyncio
import json
import math

import pytest

from benchmarks import lengths, race, report, scaling, streaming
from benchmarks.__main__ import main
from benchmarks.contenders.workload import Work
from benchmarks.field import rounds
from benchmarks.plot import plot
from benchmarks.rig import Rig


@pytest.mark.full
async def test_named_contenders_race_and_their_figures_are_saved(tmp_path, capsys):
    names = ["helix-local", "bare-one", "helix-dbos", "helix-process"]

    await main("race", contenders=names, workloads=["turn"], laps=2, out=tmp_path)
    printed = capsys.readouterr().out
    await main(saved=True, out=tmp_path)

    figures = json.loads(await asyncio.to_thread((tmp_path / "race.json").read_text))["figures"]
    assert {name: result["laps"] for name, result in figures["turn"].items()} == dict.fromkeys(
        names, 2
    )
    assert "| bare Temporal, one activity |" in printed
    assert capsys.readouterr().out == printed


@pytest.mark.full
async def test_one_activity_a_step_leaves_less_history_than_two():
    async with Rig.started() as rig:
        raced = await race.measure(
            rig, ["bare-one", "bare-two"], {"toy": race.Workload(Work(3), 1)}
        )

    assert (
        0 < raced["toy"]["bare-one"]["history_events"] < raced["toy"]["bare-two"]["history_events"]
    )


@pytest.mark.full
async def test_the_cost_by_length_is_plotted(tmp_path):
    async with Rig.started() as rig:
        figures = await lengths.measure(rig, ["helix"], lengths=(10, 20), laps=1)
    plot(figures["ms"], tmp_path / "plot.svg")

    assert "| ms a step, at messages | 10 | 20 |" in report.section("lengths", "", figures)
    assert ">Helix<" in (tmp_path / "plot.svg").read_text()


@pytest.mark.full
async def test_two_workers_end_every_turn_between_them():
    async with Rig.started() as rig:
        figures = await scaling.measure(rig, turns=4, slots=1, model_seconds=0.1)

    assert [sum(batch["answers_by_worker"]) for batch in figures["batches"]["helix"]] == [4, 4]
    assert "| Helix, `local=True` |" in report.section("scaling", "", figures)


def test_contenders_take_turns_and_run_one_lap_even_without_the_time():
    assert [*map("".join, rounds("abc", laps=3, seconds=math.inf))] == ["abc", "acb", "cab"]
    assert [*map("".join, rounds("abc", laps=3, seconds=-1))] == ["abc"]


def test_ratios_are_against_the_best_peer_that_finishes_with_and_without_local_activities():
    times = {"helix": 50, "openai": 60, "harness": 90, "openai-local": 25}
    results = {name: {"ms": ms, "laps": 3} for name, ms in times.items()}
    results["pydantic"] = {"failure": "too large"}

    printed = report.section("race", "", {"w20": results, "crowd": results})

    assert "| Helix | 50.0 | 20.0 |" in printed
    assert "| Helix | the best Temporal peer, without local activities | 1.20× | 1.20× |" in printed
    assert "| Helix | the best Temporal peer, with them too | 0.50× | 0.50× |" in printed
    assert "| Pydantic AI on Temporal | fails | fails |" in printed
    assert "Pydantic AI on Temporal fails in W(20, 1 KB): too large" in printed
    assert "local=True" not in printed


@pytest.mark.full
async def test_the_provider_counts_the_runs_that_stream_at_once():
    async with Rig.started() as rig:
        figures = await streaming.measure(rig, replies=1, streams=3, seconds=3)

    held = figures["held"]
    assert (held["requests"], held["completed"], held["most_at_once"]) == (3, 3, 3)
    assert "| Runs that complete on one worker | 3 of 3" in report.section("streaming", "", figures)
