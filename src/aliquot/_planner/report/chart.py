"""Line charts in SVG, one line for each policy.

Only the lines stretch with the page. Labels are placed in percent, so they keep their size on a
phone, and the style sheet gives each policy its colour and dash.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from xml.etree.ElementTree import Element

from aliquot._core.base import Frozen
from aliquot._planner.report.markup import tag

Lines = Mapping[str, Sequence[tuple[float, float]]]

_SIDE = 1000  # of the square in which lines are drawn
_MOST_STEPS = 7


class Axis(Frozen, frozen=True):
    low: float
    high: float
    step: float
    unit: str

    def ticks(self) -> list[float]:
        first = math.ceil(self.low / self.step - 1e-9)
        last = math.floor(self.high / self.step + 1e-9)
        return [index * self.step for index in range(first, last + 1)]

    def fraction(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def label(self, value: float) -> str:
        return (f"{value / 1000:g}k" if value >= 10_000 else f"{value:g}") + self.unit


def _axis(low: float, high: float, unit: str, least_step: float) -> Axis:
    high = max(high, low + 1)
    rough = max((high - low) / _MOST_STEPS, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    return Axis(low, high, next(n * power for n in (1, 2, 5, 10) if n * power >= rough), unit)


def across(lines: Lines, unit: str = "") -> Axis:
    """Ends where the data does."""
    values = [x for line in lines.values() for x, _ in line]
    return _axis(min(values), max(values), unit, 0.1)


def upward(lines: Lines, unit: str = "", *, from_zero: bool = True, step: float = 0.1) -> Axis:
    """Ends on ticks, which are at least `step` apart."""
    values = [y for line in lines.values() for _, y in line]
    axis = _axis(0 if from_zero else min(values), max(values), unit, step)
    low, high = math.floor(axis.low / axis.step + 1e-9), math.ceil(axis.high / axis.step - 1e-9)
    return Axis(low * axis.step, high * axis.step, axis.step, unit)


def key(policy: str) -> Element:
    """A policy's name after a sample of its line."""
    sample = tag("path", d="M0 5H30", class_="line", data_policy=policy)
    swatch = tag("svg", sample, width="30", height="10", aria_hidden="true")
    return tag("span", swatch, policy, class_="key")


def chart(title: str, meaning: str, lines: Lines, x: Axis, y: Axis, x_name: str) -> Element:
    # Aliquot's solid line goes underneath, where the dashes of the others leave it visible.
    order = sorted(lines, key=lambda policy: policy != "aliquot")
    drawing = tag(
        "svg",
        *(_line(policy, lines[policy], x, y) for policy in order),
        viewBox=f"0 0 {_SIDE} {_SIDE}",
        preserveAspectRatio="none",
    )
    ends = (f"{policy} {line[-1][1]:,.4g}{y.unit}" for policy, line in lines.items())
    plot = tag(
        "svg",
        tag("title", title),
        tag("desc", f"A line chart against {x_name.lower()}. Last values: {', '.join(ends)}."),
        *_grid(x, y),
        drawing,
        tag("text", x_name, x="50%", y="100%", dy="38", class_="name"),
        role="img",
        class_="plot",
    )
    caption = tag("figcaption", tag("h3", title), tag("p", meaning))
    return tag("figure", caption, plot, _legend(lines))


def _legend(policies: Collection[str]) -> Element:
    return tag("p", *map(key, policies), class_="legend")


def _grid(x: Axis, y: Axis) -> list[Element]:
    marks = []
    for tick in y.ticks():
        at = f"{100 * (1 - y.fraction(tick)):.2f}%"
        marks.append(tag("line", x1="0", x2="100%", y1=at, y2=at))
        marks.append(tag("text", y.label(tick), x="-7", y=at, dy="4", class_="y"))
    for tick in x.ticks():
        at = f"{100 * x.fraction(tick):.2f}%"
        marks.append(tag("line", x1=at, x2=at, y1="0", y2="100%"))
        marks.append(tag("text", x.label(tick), x=at, y="100%", dy="18", class_="x"))
    return marks


def _line(policy: str, points: Sequence[tuple[float, float]], x: Axis, y: Axis) -> Element:
    places = [f"{_SIDE * x.fraction(a):.1f},{_SIDE * (1 - y.fraction(b)):.1f}" for a, b in points]
    lone = len(places) == 1  # drawn as a line of no length, with round ends
    return tag(
        "polyline",
        tag("title", policy),
        points=" ".join(places * 2 if lone else places),
        class_="line dot" if lone else "line",
        data_policy=policy,
    )
