"""The options of `aliquot run` that put its tasks in a queue."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter, validators

from aliquot._cli.options import WHOLE_NUMBER, given
from aliquot._core.base import AliquotError
from aliquot._core.spec import Pairs
from aliquot._ecs.rules.walk import check_name
from aliquot._ecs.tags import PREEMPTIBLE_TAG, PRIORITY_TAG, QUEUE_TAG


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class QueueOptions:
    queue: Annotated[str | None, Parameter(help="Wait in this queue until there is room.")] = None
    priority: Annotated[
        int | None,
        WHOLE_NUMBER,
        Parameter(
            validator=validators.Number(gt=-(10**9), lt=10**9),
            help="The higher goes first. Default: 0",
        ),
    ] = None
    preemptible: Annotated[
        bool, Parameter(help="Borrow idle room, and be stopped and queued again when it is needed.")
    ] = False

    def tags(self) -> Pairs:
        if self.queue is None:
            for flag in given(self):
                raise AliquotError(f"{flag} is for a task in a queue. Add --queue NAME.")
            return ()
        for finding in check_name(self.queue, "--queue"):
            raise AliquotError(str(finding))
        tags = {
            QUEUE_TAG: self.queue,
            PRIORITY_TAG: None if self.priority is None else str(self.priority),
            PREEMPTIBLE_TAG: "true" if self.preemptible else None,
        }
        return tuple((key, value) for key, value in tags.items() if value)
