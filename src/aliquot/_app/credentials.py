"""The server's access key, in AWS's shared-credentials format."""

import base64
import configparser
import secrets
from pathlib import Path

from aliquot._api.sigv4 import AccessKey
from aliquot._core.base import AliquotError
from aliquot._host.files import write_durably

PROFILE = "aliquot"


def read_key(path: Path) -> AccessKey:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"))
        key = AccessKey(
            *(parser[PROFILE][n] for n in ("aws_access_key_id", "aws_secret_access_key"))
        )
    except OSError as error:
        raise AliquotError(f"Cannot read the access key in {path}: {error.strerror}.") from error
    except (configparser.Error, KeyError, UnicodeError):
        key = None  # the parser's own message could quote the secret
    if not (key and key.id and key.secret):
        raise AliquotError(
            f"{path} has no [{PROFILE}] profile with aws_access_key_id and aws_secret_access_key. "
            "Mend it, or delete it and restart the server to get a new key."
        )
    return key


def new_key() -> AccessKey:
    key_id = "ALIQ" + base64.b32encode(secrets.token_bytes(10)).decode()
    return AccessKey(key_id, secrets.token_hex(20))


def write_key(path: Path, key: AccessKey) -> None:
    text = f"[{PROFILE}]\naws_access_key_id = {key.id}\naws_secret_access_key = {key.secret}\n"
    write_durably(path, text.encode())


def ensure_key(path: Path) -> AccessKey:
    if not path.exists():
        write_key(path, new_key())
    return read_key(path)
