"""Adds up what a Temporal runtime measures, for Prometheus to read."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from math import inf

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector
from temporalio.runtime import (
    BUFFERED_METRIC_KIND_COUNTER,
    BUFFERED_METRIC_KIND_GAUGE,
    BUFFERED_METRIC_KIND_HISTOGRAM,
    MetricBuffer,
    MetricBufferDurationFormat,
)

BUFFER_SIZE = 100_000
DRAIN_INTERVAL = 1.0
SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, inf)
SIZES = (*(4**power for power in range(13)), inf)

_TYPES = {
    BUFFERED_METRIC_KIND_COUNTER: "counter",
    BUFFERED_METRIC_KIND_GAUGE: "gauge",
    BUFFERED_METRIC_KIND_HISTOGRAM: "histogram",
}


@dataclass
class _Series:
    value: float = 0
    buckets: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))


@dataclass
class _Family:
    """A metric. Its series needn't share label names, as `prometheus_client`'s own types must."""

    name: str
    description: str
    type: str
    bounds: tuple[float, ...]
    series: defaultdict[frozenset[tuple[str, str]], _Series] = field(
        default_factory=lambda: defaultdict(_Series)
    )

    def record(self, labels: frozenset[tuple[str, str]], value: float) -> None:
        series = self.series[labels]
        series.value = value if self.type == "gauge" else series.value + value
        if self.type == "histogram":
            series.buckets[bisect_left(self.bounds, value)] += 1

    def exposed(self) -> Metric:
        metric = Metric(self.name, self.description, self.type)
        suffix = {"counter": "_total", "gauge": "", "histogram": "_sum"}[self.type]
        for pairs, series in self.series.items():
            labels = dict(pairs)
            if self.type == "histogram":
                counts = list(accumulate(series.buckets[n] for n in range(len(self.bounds))))
                for bound, count in zip(self.bounds, counts, strict=True):
                    edge = {"le": "+Inf" if bound == inf else str(float(bound))}
                    metric.add_sample(f"{self.name}_bucket", labels | edge, count)
                metric.add_sample(f"{self.name}_count", labels, counts[-1])
            metric.add_sample(f"{self.name}{suffix}", labels, series.value)
        return metric


class Metrics(Collector):
    """Give `buffer` to the runtime. The runtime's own exporter would need a port to itself."""

    def __init__(self) -> None:
        self.buffer = MetricBuffer(BUFFER_SIZE, MetricBufferDurationFormat.SECONDS)
        self._families: dict[str, _Family] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    async def run(self) -> None:
        """Keep the buffer from filling between scrapes, until cancelled."""
        while True:
            self._drain()
            await asyncio.sleep(DRAIN_INTERVAL)

    def exposition(self) -> bytes:
        """Everything up to now, in Prometheus's text format."""
        self._drain()
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """What the registry asks for."""
        return (family.exposed() for family in self._families.values())

    def _drain(self) -> None:
        for update in self.buffer.retrieve_updates():
            metric = update.metric
            if metric.name not in self._families:
                is_time = metric.unit in ("s", "duration") or metric.name.endswith("_seconds")
                self._families[metric.name] = _Family(
                    metric.name,
                    metric.description or "",
                    _TYPES[metric.kind],
                    SECONDS if is_time else SIZES,
                )
            labels = frozenset((name, str(value)) for name, value in update.attributes.items())
            self._families[metric.name].record(labels, update.value)
