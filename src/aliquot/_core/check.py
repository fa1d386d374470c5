"""One finding of `aliquot doctor`."""

from typing import Literal

from aliquot._core.base import Frozen

Status = Literal["ok", "warn", "fail"]


class Check(Frozen, frozen=True):
    name: str
    status: Status
    detail: str
    fix: str = ""
