"""The entry point of the command."""

import gc
import sys

from dcell_audit.command.arguments import parse
from dcell_audit.core.errors import UsageError

_WRONG_CALL, _INTERRUPTED = 2, 130


def main() -> None:
    # Importing and unpickling make a million objects and next to no garbage.
    gc.set_threshold(200_000, 20, 100)
    given = parse(sys.argv[1:])
    try:
        from dcell_audit.command.main import run  # not before, so that --help answers at once

        sys.exit(run(given))
    except UsageError as error:
        from dcell_audit.reports.safe_text import printable

        print(printable(f"dcell-audit: {error}"), file=sys.stderr)
        sys.exit(_WRONG_CALL)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        gc.freeze()  # spares the interpreter's exit a last walk over them
