"""Finds the server and its key, and starts a server where `run` needs one."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx

from aliquot._api.sigv4 import AccessKey
from aliquot._app.credentials import read_key
from aliquot._app.state_directory import StateDirectory
from aliquot._cli.client import Client
from aliquot._cli.options import Target
from aliquot._cli.output import say
from aliquot._core.base import AliquotError
from aliquot._core.machine import MigStrategy
from aliquot._host import presence
from aliquot._host.claims import Claims
from aliquot._node import places

_IDLE_EXIT_S = "600"
_START_TIMEOUT_S = 90


def connect(target: Target) -> Client:
    directory = StateDirectory(target.state_dir)
    if target.endpoint:
        endpoint = _checked(target.endpoint)
        return Client(endpoint, _key_for(endpoint, directory, target))
    if running := directory.running_server():
        return Client(running.endpoint, read_key(directory.credentials))
    raise AliquotError(
        f"No server is running for {directory.path}. Start one with `aliquot serve`, "
        "or give --endpoint or --state-dir."
    )


def _checked(endpoint: str) -> str:
    try:
        url = httpx.URL(endpoint if "://" in endpoint else f"http://{endpoint}")
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 65536:
            return str(url).rstrip("/")
    except httpx.InvalidURL:
        pass
    raise AliquotError(f"--endpoint: {endpoint!r} is not a URL like http://127.0.0.1:7433.")


def _key_for(endpoint: str, directory: StateDirectory, target: Target) -> AccessKey:
    """The state directory's key for its own server, and otherwise the one that `env` exported."""
    key_id, secret = os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")
    has_file = os.access(directory.credentials, os.R_OK)
    running = directory.running_server() if has_file else None
    is_own = has_file and (target.state_dir or (running and running.endpoint == endpoint))
    if key_id and secret and not is_own:
        return AccessKey(key_id, secret)
    if has_file:
        return read_key(directory.credentials)
    raise AliquotError(
        f"There is no access key for {endpoint}. Give the server's --state-dir, or export what "
        "`aliquot env` prints on its machine."
    )


def connect_or_start(
    target: Target, simulate: str | None, cluster: str, *, cuts_slices: bool
) -> Client:
    directory = StateDirectory(target.state_dir)
    if not target.endpoint and not directory.running_server():
        # Under `single`, slices that were cut on demand would be taken for the machine's GPUs.
        cuts_slices = cuts_slices or bool(Claims(directory.path).seats)
        _start_server(directory, simulate, cluster, "mixed" if cuts_slices else "single")
    return connect(target)


def _plugin_owns_gpus() -> bool:
    try:
        return b"ENABLE_MANAGED_GPU=true" in Path(places.ENVIRONMENT).read_bytes().split()
    except OSError:
        return False


def _start_server(
    directory: StateDirectory, simulate: str | None, cluster: str, strategy: MigStrategy
) -> None:
    if not simulate and _plugin_owns_gpus():
        raise AliquotError(
            "The device plugin owns this node's GPUs, so no server is started beside it. "
            "To hand them to Aliquot, run `aliquot node apply` with --owner aliquot."
        )
    idle_s = os.environ.get("ALIQUOT_IDLE_EXIT") or _IDLE_EXIT_S
    command = [sys.executable, "-P", "-m", "aliquot", "serve"]
    command += [f"--state-dir={directory.path}", f"--cluster={cluster}", f"--idle-exit={idle_s}"]
    command += [f"--mig-strategy={strategy}"]
    command += [f"--simulate={simulate}"] if simulate else []
    directory.create()
    deadline, server = time.monotonic() + _START_TIMEOUT_S, None
    while not (running := directory.running_server()):
        if time.monotonic() > deadline:
            raise AliquotError(f"The server is not ready yet. Its log is {directory.server_log}.")
        # While another server starts or leaves, wait to see what comes of it.
        if not directory.is_claimed():
            if server is None:
                if not simulate and presence.is_claimed() and not directory.is_claimed():
                    raise AliquotError(
                        f"{presence.RIVAL} Use that one, with --endpoint or --state-dir."
                    )
                server = _spawn([*command, f"--port={_familiar_port(directory)}"], directory)
            elif server.poll() is not None:
                said = directory.server_log.read_text(errors="replace").strip().splitlines()
                last = "".join(said[-1:]).removeprefix("aliquot: ")
                raise AliquotError(f"Cannot start a server. {last} (See {directory.server_log}.)")
        time.sleep(0.03)
    if server and server.pid == running.pid:
        mixed = ", with the MIG strategy mixed" if strategy == "mixed" else ""
        say(
            f"started a server in the background (process {running.pid}, {running.endpoint})"
            f"{mixed}. It leaves after {idle_s} s with nothing to do."
        )


def _familiar_port(directory: StateDirectory) -> int:
    """The last server's port if it is free, so that what `env` exported keeps working."""
    try:
        port = httpx.URL(directory.last_endpoint.read_text()).port or 0
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, ValueError, OverflowError, httpx.InvalidURL):
        return 0
    return port


def _spawn(command: list[str], directory: StateDirectory) -> subprocess.Popen[bytes]:
    with directory.server_log.open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
