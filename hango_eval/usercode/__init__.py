"""Finding and calling the Python functions that tasks name as `path/to/file.py:function`."""

from hango_eval.usercode.calling import call
from hango_eval.usercode.loading import UserCodeError, load
from hango_eval.usercode.output import captured_output
from hango_eval.usercode.references import FunctionReference, locate, version

__all__ = ["FunctionReference", "UserCodeError", "call", "captured_output", "load", "locate", "version"]
