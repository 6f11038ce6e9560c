"""Samples in, Markdown out."""

import math
import statistics
from dataclasses import dataclass, field

from compare_job import FORKING, IN_PROCESS, NVIDIA, TORCHRUN

PEERS = (TORCHRUN, FORKING, NVIDIA, IN_PROCESS)
COLD_PEERS = (TORCHRUN, NVIDIA)
HEADER = [
    "| Measure | Of | Median | Least to most | Samples | Ratio | Ratio to cold peers |",
    "|---|---|---|---|---|---|---|",
]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass
class Measure:
    title: str
    unit: str
    samples: dict[str, list[float]] = field(default_factory=dict)
    more_is_better: bool = False

    def add(self, contender: str, value: float) -> None:
        self.samples.setdefault(contender, []).append(value)

    def median(self, contender: str) -> float:
        return statistics.median(self.samples[contender])

    def advantage(self, contender: str, peers: tuple[str, ...] = PEERS) -> float:
        ours, theirs = self.median(contender), [self.median(p) for p in peers if p in self.samples]
        above, below = (ours, max(theirs)) if self.more_is_better else (min(theirs), ours)
        return above / below if below > 0 else math.inf if above > 0 else 1

    def lines(self) -> list[str]:
        lines: list[str] = []
        for contender, values in self.samples.items():
            compared = contender not in PEERS and any(peer in self.samples for peer in PEERS)
            twice = compared and FORKING in self.samples
            cells = [
                "" if lines else self.title,
                contender,
                f"{number(self.median(contender))} {self.unit}",
                f"{number(min(values))} to {number(max(values))}" if len(values) > 1 else "",
                str(len(values)),
                number(self.advantage(contender)) if compared else "",
                number(self.advantage(contender, COLD_PEERS)) if twice else "",
            ]
            lines.append(f"| {' | '.join(cells)} |")
        return lines


@dataclass
class Result:
    """What one row of the benchmark has found."""

    measures: list[str] = field(default_factory=list)

    def show(self, *measures: Measure) -> None:
        self.measures += [line for measure in measures for line in measure.lines()]


def markdown(results: list[Result]) -> str:
    lines = [*HEADER, *(line for result in results for line in result.measures)]
    return "\n".join(lines)
