"""The SDK's metrics for Prometheus. It needs the package `prometheus-client`.

prometheus_client.REGISTRY.register(rsc.prometheus.Collector())
"""

import itertools
from collections.abc import Iterator

from prometheus_client import Metric, registry

from ._process import metrics

__all__ = ["Collector"]


class Collector(registry.Collector):
    """Reads the metrics of every producer and consumer in this process, when it is scraped."""

    def collect(self) -> Iterator[Metric]:
        for (name, text, kind), samples in itertools.groupby(
            metrics(), lambda it: (it["name"], it["help"], it["type"])
        ):
            metric = Metric(name.removesuffix("_total"), text, kind)
            for sample in samples:
                labels = sample["labels"]
                if kind != "histogram":
                    metric.add_sample(name, labels, sample["value"])
                    continue
                for bound, count in [*sample["buckets"], ("+Inf", sample["count"])]:
                    metric.add_sample(f"{name}_bucket", {**labels, "le": str(bound)}, count)
                metric.add_sample(f"{name}_count", labels, sample["count"])
                metric.add_sample(f"{name}_sum", labels, sample["sum"])
            yield metric
