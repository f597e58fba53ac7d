"""`python -m hybridize.compat SCRIPT [ARGS]`."""

from __future__ import annotations

import os
import runpy
import sys

from hybridize.compat import install

_USAGE = """usage: python -m hybridize.compat SCRIPT [ARGS]
       python -m hybridize.compat -m MODULE [ARGS]

Runs a script with `mxnet` and `paddle` served by hybridize's adapters."""


def _main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    if arguments in ([], ["-m"]):
        print(_USAGE, file=sys.stderr)
        return 2
    install()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return 0
    script = arguments[0]
    if not os.path.exists(script):
        print(f"There is no script {script!r}. Check its path.", file=sys.stderr)
        return 2
    sys.argv = arguments
    if not sys.flags.safe_path:  # as `python SCRIPT` does, so that it finds the modules beside it
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(os.path.abspath(script), run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
