"""A bake's counters, among the metrics that Ray exports for Prometheus."""

from ray.util.metrics import Counter

from lorakiln.pipelines.executor import StageResult


class BakeMetrics:
    """Keeps the counters in the driver, which outlives the actors."""

    def __init__(self) -> None:
        self._counters = {
            name: Counter(f"lorakiln_{name}", description, tag_keys=("stage",))
            for name, description in (
                ("tasks", "Passages finished; for embed, parts."),
                ("failures", "Passages that failed."),
                ("tokens", "Tokens generated or trained on."),
                ("actor_seconds", "Time that actors spent on shards."),
            )
        }

    def count(self, result: StageResult) -> None:
        failures = sum(bool(outcome.error) for outcome in result.outcomes)
        amounts = {
            "tasks": len(result.outcomes) - failures,
            "failures": failures,
            "tokens": sum(outcome.tokens for outcome in result.outcomes),
            "actor_seconds": result.finished - result.started,
        }
        for name, amount in amounts.items():
            if amount > 0:  # Ray refuses to add nothing
                self._counters[name].inc(amount, {"stage": result.stage})
