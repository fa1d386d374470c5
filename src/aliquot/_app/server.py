"""Builds a server from its settings and runs it until it is told to stop."""

import asyncio
import contextlib
import ipaddress
import logging
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from aliquot._api.routes import Api
from aliquot._app.credentials import ensure_key
from aliquot._app.http import HttpServer
from aliquot._app.metadata import serve_metadata
from aliquot._app.state_directory import StateDirectory
from aliquot._control import registration, retention, turns
from aliquot._control.journal import Journal
from aliquot._control.pricer import Pricer
from aliquot._control.reconciler import Reconciler
from aliquot._core.base import AliquotError, Frozen
from aliquot._core.machine import Machine
from aliquot._core.packing.priced import Priced
from aliquot._core.turn import Pace
from aliquot._dryrun.backend import DryRunBackend, imaginary_machine
from aliquot._ecs.context import Context, DryRunTemplate
from aliquot._host.backend import HostBackend
from aliquot._host.engine.client import report_loop_error
from aliquot._host.settings import HostSettings
from aliquot._ports.backend import Backend
from aliquot._store.sqlite import SqliteStore

log = logging.getLogger(__name__)

_WAITING_THREADS = 256  # they wait on other programs, and are started only when needed


class ServerSettings(Frozen, frozen=True):
    host: HostSettings
    address: str
    port: int
    cluster: str
    pace: Pace
    keep_stopped_s: float
    dry_run_nodes: int | None = None
    idle_exit_s: float | None = None


def serve(settings: ServerSettings) -> None:
    directory = StateDirectory(settings.host.state_directory)
    with (
        directory.claim(),
        _listen(settings.address, settings.port) as listener,
        contextlib.closing(SqliteStore(directory.database)) as store,
        contextlib.closing(Journal(store)) as journal,
    ):
        try:
            asyncio.run(_serve(settings, directory, listener, journal))
        except* AliquotError as errors:
            raise errors.exceptions[0] from None


def _listen(address: str, port: int) -> socket.socket:
    try:
        family, _, protocol, _, where = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[
            0
        ]
        # With the protocol named, asyncio turns off Nagle's delay on each connection.
        bound = socket.create_server(where, family=family, backlog=1024)
        return socket.socket(family, socket.SOCK_STREAM, protocol, bound.detach())
    except (OSError, UnicodeError) as error:
        raise AliquotError(
            f"Cannot listen on {address}:{port}: {error}. Choose another --host or --port."
        ) from error


def _endpoint(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if not address.is_loopback:
        log.warning("Listening beyond loopback. Requests are signed, but not encrypted.")
    if address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    return f"http://[{host}]:{port}" if address.version == 6 else f"http://{host}:{port}"


def _backend(settings: ServerSettings, journal: Journal) -> tuple[Backend, DryRunTemplate | None]:
    host = settings.host
    if settings.dry_run_nodes is None:
        return HostBackend(host), None
    gpus = host.simulation.models
    log.info(
        "Dry run: no workload will start. Each instance has %s.",
        f"{len(gpus)} simulated GPU(s)" if gpus else "no GPU; --simulate 2xL4 adds some",
    )

    def machine(name: str) -> Machine:
        return imaginary_machine(
            name, host.simulation, host.mig_strategy, sharing=host.mps != "off"
        )

    machines = [machine(f"dry-run-{number + 1}") for number in range(settings.dry_run_nodes)]
    backend = DryRunBackend(machines, lambda instance: journal.state.ledgers[instance].machine)
    return backend, DryRunTemplate(machine(""), host.simulation)


async def _serve(
    settings: ServerSettings, directory: StateDirectory, listener: socket.socket, journal: Journal
) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_WAITING_THREADS))
    loop.set_exception_handler(report_loop_error)
    registration.refuse_other_mode(journal, dry_run=settings.dry_run_nodes is not None)
    backend, template = _backend(settings, journal)
    policy = Priced(pricer := Pricer())
    scheduler = turns.new_scheduler(journal, settings.pace, policy)
    reconciler = Reconciler(journal, scheduler, backend)
    context = Context(journal, scheduler, version("aliquot"), template, backend.port_obstacle)
    api = Api(context, backend, ensure_key(directory.credentials))
    http = HttpServer(api.app, timeout_keep_alive=75, timeout_graceful_shutdown=1)

    def leave() -> None:
        directory.withdraw()
        http.should_exit = True

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, leave)
    reconciler.sync(journal.live_records())
    machines = await backend.discover()
    registration.register(journal, scheduler, machines, settings.cluster, context.version)
    policy.recall(journal.state)

    async def leave_when_idle(idle_s: float) -> None:
        while time.monotonic() < api.last_used + idle_s:
            await asyncio.sleep(min(1, idle_s))
            if journal.state.has_work:
                api.last_used = time.monotonic()
        log.info("Leaving after %g s with nothing to do.", idle_s)
        leave()

    async with asyncio.TaskGroup() as group:
        duties = [group.create_task(journal.run(reconciler.sync))]
        await journal.durable()
        duties.append(group.create_task(backend.run(reconciler)))
        duties.append(group.create_task(turns.keep_turning(journal, scheduler)))
        duties.append(group.create_task(pricer.run()))
        sweeping = retention.keep_sweeping(journal, backend, settings.keep_stopped_s)
        duties.append(group.create_task(sweeping))
        if isinstance(backend, HostBackend):
            duties.append(group.create_task(serve_metadata(context, backend)))
        if settings.idle_exit_s:
            api.last_used = time.monotonic()
            duties.append(group.create_task(leave_when_idle(settings.idle_exit_s)))
        endpoint = _endpoint(listener)
        directory.announce(endpoint)
        log.info("Listening on %s, with state in %s", endpoint, directory.path)
        await http.serve([listener])
        for duty in duties:
            duty.cancel()
    if running := sum(1 for _ in journal.state.unfinished_tasks()):
        log.info("Stopped. %d task(s) carry on, and the next start adopts them.", running)
