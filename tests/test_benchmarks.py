"""The benchmarks still run, at a toy size and without the peers. No time is asserted."""

from benchmarks import lengths, race, report
from benchmarks.contenders.workload import Work
from benchmarks.field import BARE, HELIX, HELIX_LOCAL, MODULES, OPENAI, PYDANTIC
from benchmarks.plot import plot
from benchmarks.rig import Rig


async def test_helix_races_bare_temporal_and_is_plotted(tmp_path):
    event = race.Event(Work(2), laps=2, at_once=2)

    async with Rig.started() as rig:
        raced = await race.measure(rig, [HELIX_LOCAL, BARE], {"toy": event})
        costs = await lengths.measure(rig, [HELIX], lengths=(10, 20), laps=1)
    plot(costs, tmp_path / "plot.svg")

    assert [name for name, lap in raced["toy"].items() if "ms" in lap] == [HELIX_LOCAL, BARE]
    assert list(costs[HELIX]) == ["10", "20"]
    assert ">Helix<" in (tmp_path / "plot.svg").read_text()


def test_a_target_is_judged_against_the_best_peer_that_finishes():
    laps = {name: {"ms": 100, "history_bytes": 3000} for name in MODULES}
    laps[HELIX] = {"ms": 50, "history_bytes": 100}
    laps[OPENAI] = {"ms": 60, "history_bytes": 3000}
    laps[PYDANTIC] = {"failure": "too large"}

    printed = report.tables({"machine": "", "race": dict.fromkeys(race.EVENTS, laps)})

    assert "| One-step turn | 1.5× as fast as the Temporal peers | 1.20× | **no** |" in printed
    assert "| under 1/25 of the peers' | 1/30 | yes |" in printed
    assert f"| {PYDANTIC} | fails | fails | fails | fails |" in printed
