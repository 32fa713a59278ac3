"""How long the verdict on an unchanged suite takes with replay, beside one live attempt at each task."""

import tempfile
import time
from pathlib import Path

from benchmarks.replay import TASKS, Project
from benchmarks.speed.measure import print_heading, print_row
from tests.support.scripted_model import ScriptedModel


def timed(project, label, *arguments, baseline=None):
    """The run's seconds, and the attempts that it paid for each task."""
    began = time.perf_counter()
    _, paid = project.run(label, *arguments, baseline=baseline)
    return time.perf_counter() - began, paid


def report(scratch):
    print_heading(f"A model call, with {TASKS} tasks", "Replayed", "One live trial", "Ratio")
    for delay in (0.5, 2):
        with ScriptedModel() as model:
            project = Project(Path(tempfile.mkdtemp(dir=scratch)), model, seed=1)
            project.edit()
            # The recording is made at this pace too, since replay repeats the slowest attempts in real time.
            project.delay = delay
            project.run("main", "--record", "--replay", "--concurrency", round(100 * delay))
            project.edit()
            replayed, paid = timed(project, "change", "--replay", baseline="main")
            assert not paid
            live, _ = timed(project, "trial", "--repeat", 1)
        print_row(f"{delay} s", f"{replayed:.1f} s", f"{live:.1f} s", f"{replayed / live:.2f}")
    print()
