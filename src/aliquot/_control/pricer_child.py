"""Reads surveys from its server, and writes back prices, each behind its length."""

import os
import pickle
import signal
import sys

from aliquot._core.packing.pricing import work_out


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.nice(5)
    while True:
        try:
            survey = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return  # the server has gone
        reply = pickle.dumps(work_out(survey))
        sys.stdout.buffer.write(len(reply).to_bytes(8) + reply)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
