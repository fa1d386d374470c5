"""The fleet from a CSV file: the user's own, or an openb node list."""

from aliquot._core.catalogue import GEOMETRIES
from aliquot._planner.inputs import amounts, kinds
from aliquot._planner.inputs.copies import multiplied
from aliquot._planner.inputs.files import File
from aliquot._planner.inputs.models import catalogued, offered_mib
from aliquot._planner.inputs.numbers import CellError, Notation
from aliquot._planner.inputs.table import Row, Table
from aliquot._planner.inputs.wording import listed, quoted
from aliquot._planner.records import Node

MAX_NODES = 100_000
_ANSWERS = {
    **dict.fromkeys(["yes", "y", "true", "on", "1", "x", "enabled"], True),
    **dict.fromkeys(["no", "n", "false", "off", "0", "disabled"], False),
}


def read_nodes(file: File, notes: list[str]) -> list[Node]:
    table = Table(file, kinds.OF_NODES, notes)
    fix = "Add one, with the number of GPUs in each machine."
    if count := table.columns.get("count"):
        fix += f" If {quoted(count.heading)} is that, and not a number of machines, call it gpus."
    table.require("gpus", fix=fix)
    nodes = [_node(table, row) for row in table.rows]
    _check_names(table)
    amounts.note_doubtful_sizes(table)
    _note_assumptions(table, nodes)
    return multiplied(table, nodes, MAX_NODES)


def _node(table: Table, row: Row) -> Node:
    gpus = table.value(row, "gpus", amounts.gpus)
    if gpus is None or gpus > kinds.MAX_GPUS or gpus % 1:
        said = "an empty cell" if gpus is None else quoted(table.text(row, "gpus"))
        problem = f"{said} is not a number of GPUs in one machine."
        fix = f"Give 0 to {kinds.MAX_GPUS}, and the number of such machines under count."
        raise table.fault(row, "gpus", problem, fix)
    name = table.text(row, "model")
    model = catalogued(name) if gpus else None
    gpu_mib = table.value(row, "gpu_memory", amounts.size_mib)
    if gpus and gpu_mib == 0:
        fix = "Give each card's memory, or leave the cell empty."
        raise table.fault(row, "gpu_memory", "a GPU cannot have 0 MiB.", fix)
    mig = bool(table.value(row, "mig", _answer))
    if mig and not (model and model.geometry):
        problem = f"no MIG profiles are known for {quoted(name) if name and gpus else 'this node'}."
        fix = f"Write no, or give it GPUs of one of {', '.join(GEOMETRIES)}."
        raise table.fault(row, "mig", problem, fix)
    return Node(
        name=table.text(row, "name") or "node",
        cpu_milli=table.value(row, "cpu", amounts.cpu_milli),
        memory_mib=table.value(row, "memory", amounts.size_mib),
        gpus=int(gpus),
        model=name,
        gpu_mib=gpu_mib or (offered_mib(model) if model else None),
        mig=mig,
    )


def _answer(text: str, _unit: str, _notation: Notation) -> bool:
    if (answer := _ANSWERS.get(text.lower())) is None:
        raise CellError("cannot be read. Write yes or no.")
    return answer


def _check_names(table: Table) -> None:
    rows: dict[str, Row] = {}
    for row in table.rows:
        if (name := table.text(row, "name")) and rows.setdefault(name, row) is not row:
            problem = f"{quoted(name)} is in row {rows[name].number} too."
            fix = "Rename one, or give machines that are alike one row and a count."
            raise table.fault(row, "name", problem, fix)


def _note_assumptions(table: Table, nodes: list[Node]) -> None:
    for what, names in (
        ("CPU", [node.name for node in nodes if node.cpu_milli is None]),
        ("memory", [node.name for node in nodes if node.memory_mib is None]),
    ):
        if names:
            which = "any node" if len(names) == len(nodes) else listed(names)
            table.note(f"no {what} is given for {which}, so there it sets no limit.")
    pairs = zip(table.rows, nodes, strict=True)
    if sliced := [node.name for row, node in pairs if node.mig and table.text(row, "gpu_memory")]:
        table.note(f"slices have their model's sizes, whatever the GPU memory of {listed(sliced)}.")
    for name, gpu_mib in dict.fromkeys((n.model, n.gpu_mib) for n in nodes if not n.mig):
        if (model := catalogued(name)) and gpu_mib and gpu_mib > offered_mib(model):
            table.note(
                f"the plan uses {gpu_mib} MiB for each {name}, but tasks can have only "
                f"{offered_mib(model)} MiB of a real one. Leave gpu_memory empty to use that."
            )
