"""Takes measurements in alternating rounds, and reports their medians."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from statistics import median


class Better(Enum):
    HIGHER = "higher"
    LOWER = "lower"


@dataclass(frozen=True)
class Metric:
    name: str
    # None for a figure that only explains the others.
    better: Better | None = None
    # A median would hide a failure in one round, so counts of them are added up.
    summary: Callable[[Iterable[float]], float] = median


Sample = dict[Metric, float]
Measure = Callable[[], Sample]


@dataclass
class Figure:
    case: str
    metric: Metric
    shardvec: list[float] = field(default_factory=list)
    redis: list[float] = field(default_factory=list)

    def summary(self, rounds: list[float]) -> float | None:
        return self.metric.summary(rounds) if rounds else None

    def advantage(self, ours: float | None, theirs: float | None) -> float | None:
        """How many times better shardvec is: below 1, Redis is the better."""
        if not ours or not theirs or self.metric.better is None:
            return None
        return ours / theirs if self.metric.better is Better.HIGHER else theirs / ours

    def to_json(self) -> dict[str, object]:
        ours, theirs = self.summary(self.shardvec), self.summary(self.redis)
        return {
            "case": self.case,
            "figure": self.metric.name,
            "shardvec": ours,
            "redis": theirs,
            "advantage": self.advantage(ours, theirs),
            "rounds": {"shardvec": self.shardvec, "redis": self.redis},
        }

    def to_text(self) -> str:
        ours, theirs = self.summary(self.shardvec), self.summary(self.redis)
        overall = self.advantage(ours, theirs)
        each = list(filter(None, map(self.advantage, self.shardvec, self.redis)))
        return _line(
            self.case,
            self.metric.name,
            _number(ours),
            _number(theirs),
            f"{overall:.2f}x" if overall else "",
            f"{min(each):.2f} to {max(each):.2f}" if len(each) > 1 else "",
        )


def alternate(case: str, rounds: int, ours: Measure, theirs: Measure = dict) -> Iterator[Figure]:
    """Measures both in every round. They take turns to go first, so that drift favours neither."""
    figures: dict[Metric, Figure] = {}
    for number in range(rounds):
        for measure in (ours, theirs) if number % 2 == 0 else (theirs, ours):
            for metric, value in measure().items():
                figure = figures.setdefault(metric, Figure(case, metric))
                (figure.shardvec if measure is ours else figure.redis).append(value)
    yield from figures.values()


def heading() -> str:
    return _line("case", "figure", "shardvec", "Redis", "advantage", "by round")


def _line(case: str, figure: str, ours: str, theirs: str, advantage: str, spread: str) -> str:
    return f"{case:<25} {figure:<25} {ours:>11} {theirs:>11} {advantage:>10}  {spread}".rstrip()


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
