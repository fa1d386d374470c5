import base64
import hashlib
import re
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from aliquot._planner.report.page import render_report
from aliquot._planner.results import (
    Filling,
    Fit,
    Fleet,
    Moment,
    Outcome,
    Plan,
    Point,
    Purchase,
    Timeline,
)

MOMENTS = [Moment(0, 10, 0), Moment(5400, 80, 7), Moment(10800, 40, 2)]
TIMELINE = Timeline(1200, 3, 40, 12.5, 0, 600, 9000, 259200, 55, 80, MOMENTS)
PURCHASES = [
    Purchase("dedicated", 40, 40, 100_000, None),
    Purchase("mps", 10, 9, 25_000, None),
    Purchase("mig", None, None, None, "L4 has no MIG."),
]
FIT = Fit("L4", 2500, 8, PURCHASES)


def outcome(policy, top, timeline=None, **filling):
    curve = [
        Point(x, min(x, top), max(0, x - top), x / 50, x / 200, x / 2, x / 4) for x in range(131)
    ]
    whole = Filling(curve, top, top, top, [top, top], [top, top])
    return Outcome(policy, replace(whole, **filling), timeline)


def plan(*outcomes, **changes):
    whole = Plan(Fleet(100, 400, {"L4": 400}), 1203, 0, 130, [42, 43], list(outcomes), None, [])
    return replace(whole, **changes)


FULL = plan(outcome("dedicated", 50, TIMELINE), outcome("fgd", 95), outcome("aliquot", 96), fit=FIT)


def read(result):
    tree, parser = TreeBuilder(), HTMLParser()

    def start(name, attributes):
        tree.start(name, dict(attributes))
        if name == "meta":
            tree.end(name)

    parser.handle_starttag, parser.handle_endtag, parser.handle_data = start, tree.end, tree.data
    parser.feed(render_report(result))
    return tree.close()


def text(element):
    return "".join(element.itertext())


def rows(page, label):
    return [
        [text(cell) for cell in row] for row in page.find(f".//*[@aria-label='{label}']//tbody")
    ]


def plots(page):
    return {plot.findtext("title"): plot for plot in page.iterfind(".//svg[@role='img']")}


def plotted(plot, policy):
    """Read a line back as a person would, from where it lies between the labelled ticks."""

    def value(axis, place):
        ticks = plot.findall(f"text[@class='{axis}']")
        (p0, v0), (p1, v1) = (
            (10 * float(tick.get(axis).rstrip("%")), float(tick.text.rstrip("%")))
            for tick in (ticks[0], ticks[-1])
        )
        return v0 + (v1 - v0) * (float(place) - p0) / (p1 - p0)

    points = plot.find(f".//polyline[@data-policy='{policy}']").get("points").split()
    pairs = (point.split(",") for point in points)
    return [pytest.approx((value("x", x), value("y", y)), abs=0.03) for x, y in pairs]


def test_the_headline_names_the_best_policy_and_its_lead_in_gpus():
    page = read(FULL)
    assert "aliquot policy allocates the most: 96.0%" in page.findtext(".//h1")
    assert [text(gain) for gain in page.iterfind(".//header//li")] == [
        "+4.0 GPUs against fgd 1.0 points more ahead in 2 of 2 runs",
        "+184 GPUs against dedicated 46.0 points more ahead in 2 of 2 runs",
    ]
    assert rows(page, "Policies")[0][:3] == ["aliquot", "96.0%", "16.0"]


def test_policies_are_judged_at_full_demand_and_at_the_end_only_if_it_never_comes():
    late = outcome("fgd", 90, allocated_at_end=99)
    assert "aliquot" in read(plan(late, outcome("aliquot", 95))).findtext(".//h1")
    short = [replace(o, filling=replace(o.filling, allocated_at_100=None)) for o in FULL.policies]
    assert "every task has arrived" in text(read(plan(*short)).find(".//header"))


def test_a_lead_too_small_to_show_is_a_tie():
    page = read(plan(outcome("fgd", 95), outcome("aliquot", 95.01)))
    assert "aliquot and fgd policies tie" in page.findtext(".//h1")
    assert page.find(".//header//li") is None


@pytest.mark.parametrize(
    ("title", "field"),
    [
        ("Allocated GPU", "allocated"),
        ("Fragmented GPU", "fragmented"),
        ("Stranded GPU", "stranded"),
        ("Allocated CPU", "cpu_allocated"),
        ("Allocated host memory", "memory_allocated"),
    ],
)
def test_lines_follow_the_data(title, field):
    plot = plots(read(FULL))[title]
    for each in FULL.policies:
        expected = [(point.demand, getattr(point, field)) for point in each.filling.curve]
        assert plotted(plot, each.policy) == expected


def test_the_close_up_parts_the_leaders_and_names_who_is_left_out():
    page = read(FULL)
    plot = plots(page)["Allocated GPU, close up"]
    assert plotted(plot, "fgd") == [(x, min(x, 95)) for x in range(92, 131)]
    assert [line.get("data-policy") for line in plot.iter("polyline")] == ["aliquot", "fgd"]
    assert "Below this range: dedicated." in text(page)


def test_waits_are_in_units_that_suit_them():
    page = read(FULL)
    assert rows(page, "Waiting times")[0][1:7] == [
        *("40 of 1,200", "12.5 s", "0 s", "10 min", "2.5 h", "3 d")
    ]
    assert plotted(plots(page)["Tasks waiting"], "dedicated") == [(0, 0), (1.5, 7), (3, 2)]
    assert "Hours since" in text(plots(page)["Tasks waiting"])


def test_without_a_fleet_the_purchase_is_the_headline():
    page = read(plan(fleet=None, fit=FIT))
    assert page.findtext(".//h1") == "The workload fits on 10 L4 cards with MPS"
    assert rows(page, "Cards to buy")[1] == [
        "Shared with MPS",
        "10",
        "25,000",
        "75% fewer",
        "2",
        "9",
    ]
    assert "L4 has no MIG." in text(page)
    assert not plots(page)


@pytest.mark.parametrize(
    ("cards", "headline"), [(1, "fits on 1 L4 card without sharing"), (None, "No number of L4")]
)
def test_sharing_is_recommended_only_if_it_saves_a_card(cards, headline):
    purchases = [Purchase(way, cards, cards, None, None) for way in ("mps", "dedicated")]
    page = read(plan(fleet=None, fit=Fit("L4", None, 8, purchases)))
    assert headline in page.findtext(".//h1")
    assert "Cost" not in text(page)


def test_a_resource_with_no_limit_has_no_plot():
    page = read(plan(outcome("aliquot", 5, curve=[Point(5, 5, 0, 0, 0, None, 3)])))
    assert "Allocated CPU" not in plots(page)
    assert plotted(plots(page)["Allocated host memory"], "aliquot") == [(5, 3), (5, 3)]


def test_users_text_stays_text():
    def with_text(words):
        fit = Fit(words, 1, 8, [Purchase("mps", 1, 1, 1, words)])
        fleet = Fleet(1, 1, {words: 1})
        return read(plan(outcome(words, 90, TIMELINE), fleet=fleet, fit=fit, notes=[words]))

    hostile = "\"'></title></svg><script>alert(1)</script><img src=x onerror=y>&amp;<!--"
    page, plain = with_text(hostile), with_text("~")
    assert [(e.tag, e.keys()) for e in page.iter()] == [(e.tag, e.keys()) for e in plain.iter()]
    assert text(page) == text(plain).replace("~", hostile)


def test_the_page_fetches_and_runs_nothing_and_its_policy_admits_its_own_style():
    page = read(FULL)
    assert not re.search(r"<script|<link|src=|href=|style=|url\(|@import|://", render_report(FULL))
    digest = base64.b64encode(hashlib.sha256(page.findtext(".//style").encode()).digest()).decode()
    allowed = page.find(".//meta[@http-equiv='Content-Security-Policy']").get("content")
    assert allowed.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")


percents = st.floats(0, 100)
maybe = st.none() | percents
points = st.builds(Point, st.integers(0, 400), percents, percents, percents, percents, maybe, maybe)
curves = st.lists(points, max_size=5).map(lambda curve: sorted(curve, key=lambda p: p.demand))
fillings = st.builds(Filling, curves, maybe, percents, maybe, st.lists(maybe), st.lists(maybe))
moments = st.lists(
    st.builds(Moment, st.floats(0, 1e8), percents, st.integers(0, 10**6)), max_size=3
)
timelines = st.none() | moments.map(lambda some: replace(TIMELINE, moments=some))


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(fillings, timelines), max_size=3))
def test_whatever_is_missing_every_line_stays_inside_its_plot(parts):
    page = read(plan(*(Outcome(f"p{index}", *part) for index, part in enumerate(parts))))
    assert not re.search(r"\b(None|nan|inf)\b", text(page))
    assert "not a measurement on hardware" in text(page)
    for line in page.iter("polyline"):
        assert all(0 <= float(place) <= 1000 for place in re.split("[ ,]", line.get("points")))
