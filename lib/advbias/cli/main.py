"""The `advbias` executable, which is installed with the library alone too."""

import signal
import sys


def main() -> None:
    try:
        from advbias.cli.commands import app
    except ModuleNotFoundError as error:
        remedy = 'pip install "advbias[notebooks]", or in the checkout ".[notebooks]"'
        sys.exit(f"advbias needs its notebooks extra ({error.name} is missing): {remedy}")
    except KeyboardInterrupt:
        sys.exit(130)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's time limit ends a run as Ctrl-C does.
    app()
