"""Builds the page as a tree, so that a string is always text and never markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Content = Element | str | None


def tag(name: str, /, *contents: Content, **attributes: str) -> Element:
    """Write `class_` for `class` and `aria_label` for `aria-label`. None is left out."""
    element = Element(name, {k.rstrip("_").replace("_", "-"): v for k, v in attributes.items()})
    for content in contents:
        if isinstance(content, Element):
            element.append(content)
        elif content and len(element):
            element[-1].tail = (element[-1].tail or "") + content
        elif content:
            element.text = (element.text or "") + content
    return element


def section(title: str, *contents: Content) -> Element:
    return tag("section", tag("h2", title), *contents)


def aside(text: str) -> Element:
    return tag("p", text, class_="aside")


def table(label: str, columns: Sequence[str], rows: Iterable[Sequence[Content]]) -> Element:
    """The first cell of a row names it. A table wider than the screen scrolls by itself."""
    head = tag("tr", *(tag("th", column, scope="col") for column in columns))
    body = (
        tag("tr", tag("th", name, scope="row"), *(tag("td", cell) for cell in cells))
        for name, *cells in rows
    )
    whole = tag("table", tag("thead", head), tag("tbody", *body))
    return tag("div", whole, class_="table", role="region", aria_label=label, tabindex="0")
