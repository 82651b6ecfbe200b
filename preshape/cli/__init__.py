"""The command line. Commands are imported after parsing, so that ``--help`` does not import JAX."""

import sys
from collections.abc import Sequence

from preshape.cli.parser import build_parser
from preshape.errors import InputError

_EXIT_FAILURE, _EXIT_INPUT_ERROR, _EXIT_INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    options = build_parser().parse_args(arguments)
    try:
        from preshape.cli.execution import execute

        execute(options, arguments)
    except KeyboardInterrupt:
        return _report_failure("interrupted; run the same command again to resume", _EXIT_INTERRUPTED)
    except InputError as error:
        return _report_failure(f"error: {error}", _EXIT_INPUT_ERROR)
    except MemoryError:
        return _report_failure("error: out of memory; try fewer --n-points or fewer specimens", _EXIT_FAILURE)
    except OSError as error:
        return _report_failure(f"error: {error}", _EXIT_FAILURE)
    return 0


def _report_failure(message: str, code: int) -> int:
    print(f"preshape: {message}", file=sys.stderr)
    return code
