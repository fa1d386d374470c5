"""Findings stay short in a cluster of any size: a few are named, and the rest are counted."""

from collections.abc import Iterable

from aliquot._core.check import Check
from aliquot._kube.client import KubeError

_NAMED = 3
_FORBIDDEN = 403


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def a_few(names: Iterable[str], *, most: int = _NAMED, between: str = ", ") -> str:
    distinct = sorted(set(names))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return between.join(distinct[:most]) + rest


def unknown(name: str, what: str, error: KubeError) -> Check:
    if error.status == _FORBIDDEN:
        fix = "Run this again as someone who may, such as the cluster's administrator."
    else:
        fix = "Run this again once that is mended."
    return Check(name, "warn", f"{what} could not be learned: {error}", fix)
