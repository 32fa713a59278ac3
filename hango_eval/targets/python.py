"""An agent that is a Python function, or an agent object of a framework. It runs in a worker."""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from hango_eval._util.log import excerpt
from hango_eval.errors import AttemptError
from hango_eval.llm.faults import names_a_tools_key
from hango_eval.records.transcript import Message, Observation, Step, Transcript
from hango_eval.suite.task import Task
from hango_eval.targets import AttemptContext, Session
from hango_eval.targets.folder import in_fresh_folder, read_folder
from hango_eval.targets.reported import FrameworkReport, Report
from hango_eval.worker.errors import UserCodeError
from hango_eval.worker.lease import current_lease

_ADVICE = "Return a string, a dict with 'text', or the result of a framework's agent."


class PythonTarget:
    """Runs the tasks whose target is Python. It holds nothing, since the workers do."""

    def observes(self, task: Task) -> frozenset[Observation]:
        return frozenset({"tools", "files", "tokens", "cost"})

    def open(self, attempt: AttemptContext) -> AbstractAsyncContextManager[Session]:
        session = _PythonSession(attempt)
        lease = current_lease.get()
        # A folder costs more than all else in a quick attempt, so it is made only for code that can reach it.
        wanted = (value for function in attempt.task.functions for value in lease.takes(function))
        if {"folder", "case"}.isdisjoint(wanted):
            return nullcontext(session)
        return in_fresh_folder(attempt, session)

    async def close(self) -> None:
        pass


class _PythonSession:
    """One attempt. Each step is a call through the attempt's lease on a worker."""

    def __init__(self, attempt: AttemptContext) -> None:
        self._attempt = attempt
        self._lease = current_lease.get()
        [self._function] = attempt.task.target.functions

    async def send(self, step: Step, seconds: float) -> None:
        try:
            reply = await self._lease.call(
                self._function, seconds, input=step.input, new_session=step.new_session
            )
            self._record(reply, step)
        except TimeoutError:
            step.time_out(seconds)
        except UserCodeError as error:
            self._record_failure(error, step)
        finally:
            step.duration_ms = round(self._lease.seconds * 1000)

    async def read_files(self, transcript: Transcript) -> None:
        await read_folder(self._attempt, transcript)

    def _record(self, reply: dict[str, Any], step: Step) -> None:
        returned = reply.get("value")
        name = self._function.reference
        if "run" in reply:
            FrameworkReport.read(reply["run"], f"the result of {name}").record(step)
        elif isinstance(returned, str):
            step.state = "succeeded"
            step.replies = [Message("assistant", returned)]
        elif returned is None or (isinstance(returned, dict) and returned.get("text", "") is None):
            step.state = "failed"
            step.failure = f"{name} returned None for its answer"
        elif not isinstance(returned, dict):
            raise AttemptError(f"{name} returned a value of type {type(returned).__name__}. {_ADVICE}")
        else:
            Report.read(returned, f"what {name} returned", _ADVICE).record(step)

    def _record_failure(self, error: UserCodeError, step: Step) -> None:
        if error.kind == "declared":
            raise AttemptError(str(error))
        step.failure = str(error)
        step.state = "failed"
        lacks_a_models_key = error.kind == "no_key" and not names_a_tools_key(str(error))
        if lacks_a_models_key or error.kind in ("provider", "no_quota"):
            kind = "quota" if error.kind == "no_quota" else "transient"
            step.provider_fault = (kind, excerpt(str(error), 400))
