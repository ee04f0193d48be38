"""The figures as Markdown, in the form that `docs/performance.md` states them."""

from benchmarks.roster import PLACEMENTS, ROSTER, of_kind

WORKLOADS = {
    "turn": ("One-step turn", "ms"),
    "w20": ("W(20, 1 KB)", "ms a step"),
    "w200": ("W(200, 2 KB)", "ms a step"),
    "crowd": ("50 × W(5, 1 KB)", "steps a second"),
}
RIVALS = {
    "the best Temporal peer, without local activities": of_kind("temporal peer"),
    "the best Temporal peer, with them too": of_kind("temporal peer", "local temporal peer"),
}
COMPARISONS = [
    *((ours, whom, rivals) for ours in PLACEMENTS for whom, rivals in RIVALS.items()),
    *(
        (ours, ROSTER[rival].title, [rival])
        for ours, rival in [
            ("helix", "bare-one"),
            ("helix-local", "bare-local"),
            ("helix-dbos", "pydantic-dbos"),
            ("helix-process", "langgraph"),
        ]
    ),
]


def section(part, machine, figures):
    return "\n\n".join([f"## {part}", machine, *_BLOCKS[part](figures)])


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _title(name):
    return ROSTER[name].title


def _race(figures):
    results = {key: figures[key] for key in WORKLOADS if key in figures}
    names = [name for name in ROSTER if any(name in each for each in results.values())]
    columns = {
        ", ".join(WORKLOADS[key]): {name: _speed(key, result) for name, result in each.items()}
        for key, each in results.items()
    }
    if "w200" in results:
        columns["History of W(200, 2 KB), MB"] = {
            name: f"{size / 1e6:.2f}"
            for name, result in results["w200"].items()
            if (size := result.get("history_bytes"))
        }
    rows = [[_title(name), *(each.get(name, "") for each in columns.values())] for name in names]
    yield table(["", *columns], rows)
    laps = [max(result.get("laps", 0) for result in each.values()) for each in results.values()]
    yield f"A figure is the median of its laps. By column, there were {', '.join(map(str, laps))}."
    for key, each in results.items():
        for name, result in each.items():
            if "failure" in result:
                yield f"{_title(name)} fails in {WORKLOADS[key][0]}: {result['failure']}"
    yield from _ratios({WORKLOADS[key][0]: _finishers(each) for key, each in results.items()})
    if cpu := _finishers(results.get("w20", {}), "cpu_ms"):
        rows = [[_title(name), *cpu[name].values()] for name in names if name in cpu]
        yield table(["CPU ms a step of W(20, 1 KB)", "Worker", "Temporal", "Postgres"], rows)


def _speed(workload, result):
    if "failure" in result:
        return "fails"
    return 1000 / result["ms"] if workload == "crowd" else result["ms"]


def _finishers(results, figure="ms"):
    return {name: result[figure] for name, result in results.items() if figure in result}


def _ratios(columns):
    """Each column has the milliseconds of those that finished. Under 1×, Helix is the slower."""

    def ratio(ms, ours, rivals):
        theirs = [ms[name] for name in rivals if name in ms]
        return f"{min(theirs) / ms[ours]:.2f}×" if theirs and ours in ms else ""

    rows = [
        [_title(ours), whom, *ratios]
        for ours, whom, rivals in COMPARISONS
        if any(ratios := [ratio(ms, ours, rivals) for ms in columns.values()])
    ]
    if rows:
        yield table(["Times as fast", "as", *columns], rows)


def _lengths(figures):
    costs, failures = figures["ms"], figures["failures"]
    lengths = {f"{int(n):,}": n for n in max(costs.values(), key=len)}
    rows = [
        [_title(name), *(ms.get(n, "fails" if name in failures else "") for n in lengths.values())]
        for name, ms in costs.items()
    ]
    yield table(["ms a step, at messages", *lengths], rows)
    yield f"A figure is the median over its turns, of which there were {figures['laps']}."
    for name, failed in failures.items():
        yield f"{_title(name)} fails at {failed['length']:,} messages: {failed['failure']}"
    yield from _ratios({head: _finishers(costs, n) for head, n in lengths.items()})


def _scaling(figures):
    def row(name, one, two):
        gain = f"{one['seconds'] / two['seconds']:.2f}×"
        shares = " and ".join(map(str, two["answers_by_worker"]))
        return [_title(name), one["seconds"], two["seconds"], gain, shares]

    heads = ["", "One worker, s", "Two workers, s", "Times the work", "Turns that each ended"]
    yield table(heads, [row(name, *batches) for name, batches in figures["batches"].items()])
    yield (
        "{turns} turns start together. Each asks twice a model that takes {model_seconds} s, and a "
        "worker has `--concurrency {slots}`."
    ).format(**figures)


def _streaming(figures):
    def delay(token):
        return f"{token['median_ms']:.1f} ms at the median, and {token['p99_ms']:.0f} ms at p99"

    heads = {"streams": "Each reply begins at once", "held": "Replies wait until all have started"}
    rows = {
        "Runs that complete on one worker": "{completed:,} of {runs:,}, in {seconds:.0f} s",
        "Each reply": "{reply_seconds} s, at {tokens_a_second} tokens a second",
        "Runs that start in a second": "{starts_a_second:.0f}",
        "The most that stream at one moment": "{most_at_once:,}",
        "The worker's peak memory": "{peak_mb:.0f} MB",
        "A token, from provider to client": "{delay}",
    }
    crowds = [figures[name] | {"delay": delay(figures[name]["token"])} for name in heads]
    yield f"On an idle worker, a token reaches an SSE client in {delay(figures['token'])}."
    yield table(
        ["", *heads.values()],
        [[what, *map(text.format_map, crowds)] for what, text in rows.items()],
    )


def _memory(figures):
    turns, waiting, count = figures["turns_mb"], figures["waiting_mb"], figures["count"]
    rows = [
        [what, mb[0], mb[len(mb) // 2], mb[-1]]
        for what, mb in [(f"{count:,} turns", turns), (f"then {count:,} waiting sessions", waiting)]
    ]
    yield table(["A worker's memory, MB", "At first", "Halfway", "At the end"], rows)
    yield f"The waiting sessions have {figures['open_workflows']} open workflows."


def _adapter(formats):
    heads = ["First request, CPU ms", "Later ones, CPU ms", "Usual stall, ms", "Longest stall, ms"]
    rows = [
        [name, f"{int(length):,}", *times.values()]
        for name, lengths in formats.items()
        for length, times in lengths.items()
    ]
    yield table(["Format", "Messages", *heads], rows)


def _costs(placements):
    measures = {
        "The worker's CPU, ms": lambda cost: cost["cpu_ms"]["worker"],
        "Temporal's CPU, ms": lambda cost: cost["cpu_ms"]["temporal"],
        "Temporal's history events": lambda cost: cost["history_events"],
        "Postgres's CPU, ms": lambda cost: cost["cpu_ms"]["postgres"],
        "Postgres's writing transactions": lambda cost: cost["writes"],
        "Write-ahead log, KB": lambda cost: cost["wal_bytes"] / 1000,
        "Growth of the database, KB": lambda cost: cost["stored_bytes"] / 1000,
        "Each other worker's CPU, ms": lambda cost: f"{cost['cpu_ms']['bystander']:.2f}",
    }
    rows = [[what, *map(read, placements.values())] for what, read in measures.items()]
    yield table(["For one step", *map(_title, placements)], rows)


_BLOCKS = {
    "race": _race,
    "lengths": _lengths,
    "scaling": _scaling,
    "streaming": _streaming,
    "memory": _memory,
    "adapter": _adapter,
    "costs": _costs,
}
