"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Telemetry:
    """One server's counters, in a `registry` of their own."""

    def __init__(self, fingerprint: str) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("tiercel_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "tiercel_request_seconds", "Time to answer a request.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._lists = Counter("tiercel_recommendations", "Lists, personal or popular.", ["source"], registry=registry)
        self._swaps = Counter("tiercel_bundle_swaps", "New bundles, taken or refused.", ["result"], registry=registry)
        self._events = Counter("tiercel_events", "New events that were stored.", registry=registry)
        self._unrecorded = Counter("tiercel_unrecorded_lists", "Lists whose impressions were lost.", registry=registry)
        self._bundle = Info("tiercel_bundle", "The bundle that is being served.", registry=registry)
        self._bundle.info({"bundle": fingerprint})

    def answered(self, route: str, status: int, seconds: float) -> None:
        """Count a request, and its time."""
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def recommended(self, source: str) -> None:
        """Count a `personal` or a `popular` list."""
        self._lists.labels(source).inc()

    def stored(self, events: int) -> None:
        """Count new events."""
        self._events.inc(events)

    def unrecorded(self) -> None:
        """Count a list for which the queue of impressions had no room."""
        self._unrecorded.inc()

    def swapped(self, fingerprint: str) -> None:
        """Count a new bundle that took over."""
        self._swaps.labels("taken").inc()
        self._bundle.info({"bundle": fingerprint})

    def swap_refused(self) -> None:
        """Count a new bundle that did not take over."""
        self._swaps.labels("refused").inc()
