"""The counters and histograms of jobs."""

from functools import lru_cache

from opentelemetry import metrics

from stepwell.telemetry import names

_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)


class Instruments:
    def __init__(self, meter: metrics.Meter) -> None:
        def seconds(name: str, description: str) -> metrics.Histogram:
            return meter.create_histogram(
                name, "s", description, explicit_bucket_boundaries_advisory=_BUCKETS
            )

        self.sent = meter.create_counter(names.SENT_MESSAGES, "{message}", "Jobs enqueued")
        self.consumed = meter.create_counter(names.CONSUMED_MESSAGES, "{message}", "Attempts begun")
        self.outcomes = meter.create_counter(names.JOB_OUTCOMES, "{attempt}", "Attempts ended")
        self.discarded = meter.create_counter(names.DISCARDED_JOBS, "{job}", "Jobs given up on")
        self.stuck = meter.create_up_down_counter(
            names.STUCK_JOBS, "{job}", "Slots held by workers that were told to stop"
        )
        self.sending = seconds(names.SEND_DURATION, "Time to enqueue")
        self.waiting = seconds(names.WAIT_DURATION, "Time from falling due to being claimed")
        self.processing = seconds(names.PROCESS_DURATION, "Time in the worker")


instruments_of = lru_cache(maxsize=1)(Instruments)
