"""Numbers as people read them, and as lines on a chart."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, groupby
from math import floor, inf, log10
from typing import NamedTuple

from agents.status.metrics import LATENCY_BOUNDS_S


class Chart(NamedTuple):
    """In a box of 100 by 100, which the page stretches."""

    top: float
    lines: dict[str, str]
    """By name, the points of an SVG polyline."""


def chart(values: Mapping[str, Sequence[float]]) -> Chart:
    top = _round_up(max((value for each in values.values() for value in each), default=0))
    return Chart(top, {name: _points(each, top) for name, each in values.items()})


def p99_s(counts: Mapping[int, int]) -> float | None:
    """The bound of the latency bucket that holds the 99th percentile."""
    buckets, total = sorted(counts), sum(counts.values())
    for bucket, so_far in zip(buckets, accumulate(counts[b] for b in buckets), strict=True):
        if total and so_far * 100 >= total * 99:
            return (*LATENCY_BOUNDS_S, inf)[bucket]
    return None


def amount(number: float) -> str:
    """As in 0.4, 12, 9,999, 12.3k and 4.5M."""
    if number >= 999_950:
        return f"{number / 1e6:,.1f}".removesuffix(".0") + "M"
    if number >= 10_000:
        return f"{number / 1e3:.1f}".removesuffix(".0") + "k"
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def duration(seconds: float) -> str:
    units = (("h", 3600), ("min", 60), ("s", 1))
    unit, size = next((each for each in units if seconds >= each[1]), ("ms", 0.001))
    return f"{amount(seconds / size)} {unit}"


def runs(numbers: Iterable[int]) -> str:
    """As in `0-3, 7`."""
    groups = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in group] for _, group in groups)
    return ", ".join(f"{each[0]}-{each[-1]}" if each[1:] else str(each[0]) for each in spans)


def _round_up(peak: float) -> float:
    """To a number whose half is a good label too."""
    if peak <= 0:
        return 1
    unit = 10.0 ** floor(log10(peak))
    return next(unit * step for step in (1, 2, 3, 4, 6, 8, 10) if unit * step >= peak)


def _points(values: Sequence[float], top: float) -> str:
    step = 100 / (len(values) - 1)
    return " ".join(f"{n * step:.1f},{100 - 100 * each / top:.1f}" for n, each in enumerate(values))
