"""Reads a node's configuration, telling its format by its content."""

import re

from aliquot._core.base import AliquotError
from aliquot._node.config import NodeConfig, Owner
from aliquot._node.formats import json_formats, toml_format
from aliquot._node.formats.assembly import assemble
from aliquot._text import decode

# No TOML document starts with a brace, a slash, or a bracket that holds an object or nothing.
_LOOKS_LIKE_JSON = re.compile(r"(?:\s|#[^\n]*)*+(?:[{/]|\[\s*[\]{])")


def read_config(content: bytes, owner: Owner | None = None) -> tuple[NodeConfig, list[str]]:
    """The configuration and its warnings. `owner` overrides the file's. Raises AliquotError."""
    text = decode(content)
    read = json_formats.read if _LOOKS_LIKE_JSON.match(text) else toml_format.read
    statement = read(text)
    if statement is None:
        raise AliquotError(
            'the file says nothing. For a node with no MIG, write: owner = "aliquot"'
        )
    return assemble(statement, owner)
