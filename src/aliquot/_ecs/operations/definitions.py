import logging

from msgspec.structs import replace

from aliquot._control.journal import now
from aliquot._core.records import Definition, Family
from aliquot._ecs import arns, documents, tags
from aliquot._ecs import shapes as s
from aliquot._ecs.context import Context, check_batch
from aliquot._ecs.errors import CLIENT, ApiError, invalid, refuse_faults
from aliquot._ecs.paging import page
from aliquot._ecs.render.definition import render_definition, status_of
from aliquot._ecs.rules.definition import check_definition

log = logging.getLogger(__name__)

_NOT_FOUND = "The specified task definition does not exist."


def register_task_definition(
    context: Context, request: s.RegisterTaskDefinitionRequest
) -> s.RegisterTaskDefinitionResponse:
    findings = check_definition(request, as_pod=context.runs_pods)
    refuse_faults(findings, CLIENT)
    family = context.state.families.get(request.family)
    definition = Definition(
        family=request.family,
        revision=family.last_revision + 1 if family else 1,
        document=documents.dump(documents.with_defaults(request)),
        registered_at=now(),
        tags=tags.to_pairs(request.tags),
    )
    context.journal.put(Family(definition.family, definition.revision))
    context.journal.put(definition)
    for finding in findings:
        log.warning("Task definition %s: %s", definition.key, finding)
    return s.RegisterTaskDefinitionResponse(
        task_definition=render_definition(definition), tags=tags.to_wire(definition.tags)
    )


def describe_task_definition(
    context: Context, request: s.DescribeTaskDefinitionRequest
) -> s.DescribeTaskDefinitionResponse:
    definition = context.find_definition(request.task_definition)
    if definition is None:
        raise ApiError(CLIENT, "Unable to describe task definition.")
    return s.DescribeTaskDefinitionResponse(
        task_definition=render_definition(definition),
        tags=tags.to_wire(definition.tags if request.include else ()),
    )


def list_task_definitions(
    context: Context, request: s.ListTaskDefinitionsRequest
) -> s.ListTaskDefinitionsResponse:
    families = context.state.definitions
    if request.family_prefix:  # despite its name, ECS takes it as the whole family name
        families = {request.family_prefix: families.get(request.family_prefix, {})}
    # A space sorts before every character of a name, and the padding orders revisions by number.
    by_sort_key = {
        f"{definition.family} {definition.revision:010}": definition
        for revisions in families.values()
        for definition in revisions.values()
        if status_of(definition) == (request.status or "ACTIVE")
    }
    keys, token = page(
        by_sort_key, request.next_token, request.max_results, descending=request.sort == "DESC"
    )
    return s.ListTaskDefinitionsResponse(
        task_definition_arns=[arns.arn("task-definition", by_sort_key[key].key) for key in keys],
        next_token=token,
    )


def list_task_definition_families(
    context: Context, request: s.ListTaskDefinitionFamiliesRequest
) -> s.ListTaskDefinitionFamiliesResponse:
    def is_wanted(revisions: dict[int, Definition]) -> bool:
        statuses = {status_of(definition) for definition in revisions.values()}
        status = next((status for status in ("ACTIVE", "INACTIVE") if status in statuses), None)
        return status is not None and request.status in (None, "ALL", status)

    matching = (
        family
        for family, revisions in context.state.definitions.items()
        if family.startswith(request.family_prefix or "") and is_wanted(revisions)
    )
    families, token = page(matching, request.next_token, request.max_results)
    return s.ListTaskDefinitionFamiliesResponse(families=families, next_token=token)


def deregister_task_definition(
    context: Context, request: s.DeregisterTaskDefinitionRequest
) -> s.DeregisterTaskDefinitionResponse:
    if ":" not in arns.name_in(request.task_definition):
        raise invalid("taskDefinition: the revision is missing. Give family:revision or an ARN.")
    definition = context.find_definition(request.task_definition)
    if definition is None:
        raise ApiError(CLIENT, _NOT_FOUND)
    if definition.is_active:
        definition = replace(definition, deregistered_at=now())
        context.journal.put(definition)
    return s.DeregisterTaskDefinitionResponse(task_definition=render_definition(definition))


def delete_task_definitions(
    context: Context, request: s.DeleteTaskDefinitionsRequest
) -> s.DeleteTaskDefinitionsResponse:
    check_batch(request.task_definitions, "taskDefinitions", 10)
    deleted, failures = [], []
    for reference in request.task_definitions:
        outcome = _delete(context, reference)
        if isinstance(outcome, str):
            failures.append(
                s.Failure(arn=arns.expand(reference, "task-definition"), reason=outcome)
            )
        else:
            deleted.append(render_definition(outcome))
    return s.DeleteTaskDefinitionsResponse(task_definitions=deleted, failures=failures)


def _delete(context: Context, reference: str) -> Definition | str:
    if ":" not in arns.name_in(reference):
        return "The revision is missing. Give family:revision or an ARN."
    definition = context.find_definition(reference)
    if definition is None:
        return _NOT_FOUND
    if definition.is_active:
        return "The specified task definition is still in ACTIVE status. Deregister it first."
    if not definition.deleted_at:
        definition = replace(definition, deleted_at=now())
        context.journal.put(definition)
    return definition
