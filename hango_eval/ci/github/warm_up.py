"""Run while the image is built: imports what a run may need, so that its bytecode is in the image."""

import importlib
import pkgutil

import hango_eval

_IMPORTED_LATE = ("dotenv", "github", "httpcore", "jinja2", "jsonschema", "rich.progress")

if __name__ == "__main__":
    ours = (module.name for module in pkgutil.walk_packages(hango_eval.__path__, "hango_eval."))
    for name in (*ours, *_IMPORTED_LATE):
        # The local server needs an extra that the image leaves out.
        if not name.startswith("hango_eval.local.") and not name.endswith("__main__"):
            importlib.import_module(name)
