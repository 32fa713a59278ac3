"""What `run` and `compare` print."""

from hango_eval.gate.verdict import Verdict
from hango_eval.report import render
from hango_eval.report.context import Context


def print_report(verdict: Verdict, context: Context) -> None:
    print(render(verdict, context, "text"), end="")
