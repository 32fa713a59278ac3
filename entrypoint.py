"""The image's entry point: the command line when given arguments, else the GitHub action."""

import signal
import sys
from pathlib import Path

from hango_eval._util.collector import collect_less_often
from hango_eval._util.log import log_to_stderr
from hango_eval.ci.container import handing_over_new_files

# Process 1 never gets a signal that it has no handler for.
signal.signal(signal.SIGTERM, signal.default_int_handler)

with handing_over_new_files(Path.cwd()):
    if sys.argv[1:]:
        from hango_eval import cli

        cli.main()
    else:
        collect_less_often()
        from hango_eval.ci.github import host

        log_to_stderr()
        sys.exit(host.main({}, in_container=True))
