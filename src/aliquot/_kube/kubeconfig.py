"""Finds the cluster and the credentials as kubectl does."""

import json
import os
import ssl
from pathlib import Path

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.config.models import NameValue, User

from aliquot._core.base import AliquotError

_FAULTS = (ConfigError, OSError, ValueError, yaml.YAMLError, msgspec.ValidationError)
_MALFORMED = (KeyError, TypeError, AttributeError)
_EXEC_VERSION = "client.authentication.k8s.io/v1beta1"


def open_session(kubeconfig: Path | None) -> tuple[httpx2.AsyncClient, str]:
    """An HTTP client for the API server, and the context's namespace."""
    source = f"--kubeconfig {kubeconfig}" if kubeconfig else "The kubeconfig"
    try:
        config = _load(kubeconfig)
        user = _with_exec_info(config.user or User())
        trust: ssl.SSLContext = verify_cluster(config.cluster, user, config.abs_file)
        session = httpx2.AsyncClient(
            base_url=config.cluster.server,
            verify=trust,
            auth=user_auth(user),
            headers={"User-Agent": "aliquot"},
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
        )
    except (*_FAULTS, *_MALFORMED, httpx2.InvalidURL) as error:
        # The parser's own message could quote a token.
        is_garbled = isinstance(error, (yaml.YAMLError, *_MALFORMED))
        why = "it is not a whole kubeconfig" if is_garbled else str(error).rstrip(".")
        raise AliquotError(
            f"{source} cannot be used: {why}. Give --kubeconfig a file that works with kubectl."
        ) from error
    return session, config.namespace


def _load(kubeconfig: Path | None) -> SingleConfig:
    listed = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    if kubeconfig is None and len(listed) > 1:
        raise ConfigError("KUBECONFIG lists several files")
    named = kubeconfig or next(iter(listed), None)
    config = (KubeConfig.from_file(named) if named else KubeConfig.from_env()).get()
    assert config, "it raises rather than give none"
    return config


def _with_exec_info(user: User) -> User:
    """lightkube refuses version v1 of credential plugins, whose reply has the same form."""
    if (plugin := user.exec) is None:
        return user
    info = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential"}
    text = json.dumps({**info, "spec": {"interactive": False}})
    variables = [*(plugin.env or ()), NameValue("KUBERNETES_EXEC_INFO", text)]
    plugin = msgspec.structs.replace(plugin, apiVersion=_EXEC_VERSION, env=variables)
    return msgspec.structs.replace(user, exec=plugin)
