"""What the server counts. Every label comes from the command line, never from a client."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "hybridize_requests", "Inference requests.", ["model", "status"], registry=registry
        )
        self.seconds = Histogram(
            "hybridize_request_seconds",
            "The time from a request's arrival to its reply.",
            ["model"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.batches = Histogram(
            "hybridize_batch_requests",
            "The requests in each run of a graph.",
            ["model"],
            registry=registry,
            buckets=[1 << n for n in range(9)],
        )
        self.items = Counter(
            "hybridize_items", "Items and tokens from generators.", ["model"], registry=registry
        )
        self.pending = Gauge(
            "hybridize_pending_requests", "Requests being handled.", ["model"], registry=registry
        )
        self.reloads = Counter(
            "hybridize_reloads", "Reloads of changed files.", ["model", "result"], registry=registry
        )

    def count_reload(self, model: str, worked: bool) -> None:
        self.reloads.labels(model, "loaded" if worked else "failed").inc()
