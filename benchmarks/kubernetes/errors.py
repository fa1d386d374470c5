"""How a benchmark ends when it has no figure to give."""

import contextlib
import sys

import pytest


class BenchmarkError(Exception):
    pass


class UnavailableError(BenchmarkError):
    """The server asked for the call to be made again."""


@contextlib.contextmanager
def explained():
    try:
        yield
    except BenchmarkError as error:
        sys.exit(f"The benchmark failed: {error}.")
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        sys.exit(f"The benchmark {missing.msg}. CONTRIBUTING.md says how to install it.")
