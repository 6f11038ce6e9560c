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

    def is_clear(self, contender: str, peers: tuple[str, ...], factor: float) -> bool:
        """Whether four in five pairs of samples, one ours and one the best peer's, say the same."""
        best = (max if self.more_is_better else min)(self.samples.keys() & peers, key=self.median)
        wins = [
            ours > factor * theirs if self.more_is_better else factor * ours < theirs
            for ours in self.samples[contender]
            for theirs in self.samples[best]
        ]
        return not 0.2 < statistics.mean(wins) < 0.8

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
    targets: list[str] = field(default_factory=list)

    def show(self, *measures: Measure) -> None:
        self.measures += [line for measure in measures for line in measure.lines()]

    def judge(self, target: str, found: str, met: bool, clear: bool = True) -> None:
        verdict = "**undecided**" if not clear else "met" if met else "**missed**"
        self.targets.append(f"| {target} | {found} | {verdict} |")

    def at_most(self, measure: Measure, contender: str, limit: float) -> None:
        median = measure.median(contender)
        target = f"{measure.title} ({contender}): {limit:g} {measure.unit} or less"
        self.judge(target, f"{number(median)} {measure.unit}", median <= limit)

    def beats(self, measure: Measure, contender: str, factor: float = 1) -> None:
        times = f"{factor:g} times " if factor != 1 else ""
        targets: dict[str, tuple[str, ...]] = {
            f"{measure.title} ({contender}): {times}better than the best peer": PEERS
        }
        if FORKING in measure.samples:
            targets["The same, of the peers that start cold"] = COLD_PEERS
        for target, peers in targets.items():
            advantage = measure.advantage(contender, peers)
            clear = measure.is_clear(contender, peers, factor)
            self.judge(target, f"{number(advantage)} times", advantage > factor, clear)


def markdown(results: list[Result]) -> str:
    lines = ["| Target | Found | |", "|---|---|---|"]
    lines += [line for result in results for line in result.targets]
    lines += ["", *HEADER, *(line for result in results for line in result.measures)]
    return "\n".join(lines)
