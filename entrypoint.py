"""The image's entry point: the command line when given arguments, else the GitHub action."""

import sys

from hango_eval.ci.github.container import as_main_process

with as_main_process():
    if sys.argv[1:]:
        from hango_eval import cli

        cli.main()
    else:
        from hango_eval.ci.github import action

        sys.exit(action.main())
