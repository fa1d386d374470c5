"""Keeps what messages repeat from a file short and printable."""

from collections.abc import Iterable

_LONGEST_QUOTE = 40


def quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


def listed(items: Iterable[str], at_most: int = 5) -> str:
    distinct = list(dict.fromkeys(items))
    more = f" and {len(distinct) - at_most} more" if len(distinct) > at_most else ""
    return ", ".join(distinct[:at_most]) + more
