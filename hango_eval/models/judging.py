"""The judge: one fixed model that is asked whether an answer meets a rubric."""

from hango_eval.checks.base import Outcome
from hango_eval.errors import AttemptError, NoVerdictError
from hango_eval.http import Reply
from hango_eval.log import log
from hango_eval.models.client import Json, ModelClient
from hango_eval.models.rubric import VERDICT_SCHEMA, question, read_verdict
from hango_eval.redaction import redact
from hango_eval.text import shorten

# Thinking counts against this.
MAX_OUTPUT_TOKENS = 4096
MAX_INPUT_CHARACTERS = 400_000


class ModelJudge:
    def __init__(self, model: str, client: ModelClient) -> None:
        self.model, self._client = model, client
        self._refused: set[str] = set()

    async def assess(self, request: str, rubric: str, answer: str) -> Outcome:
        # Cutting it could hide the very words that break the rubric.
        if len(request) + len(rubric) + len(answer) > MAX_INPUT_CHARACTERS:
            raise AttemptError(f"the text to judge is over the limit of {MAX_INPUT_CHARACTERS:,} characters")
        system, prompt = question(request, rubric, answer)
        reply = await self._ask(
            self._client.structured_request(self.model, system, prompt, VERDICT_SCHEMA, MAX_OUTPUT_TOKENS)
        )
        if reply.status == 404:
            raise NoVerdictError(
                f"{self._client.route}: {reply.describe()}; check HANGO_EVAL_JUDGE_MODEL, _BASE_URL and _API"
            )
        completion = self._client.completion(reply)
        tokens = completion.usage.tokens
        if not completion.cut_short and (verdict := read_verdict(completion.text)):
            return Outcome(verdict[0], verdict[1].strip() or "the judge gave no reason", tokens)
        log.debug("the judge replied: %s", shorten(redact(completion.text), 2000))
        cause = completion.cut_short or 'its reply is not {"pass": bool, "reason": str}'
        return Outcome(0, f"the judge gave no verdict: {cause}", tokens)

    async def _ask(self, request: Json) -> Reply:
        """Post the request, doing without what the server has said that it does not know."""
        substitutes = self._client.substitutes
        while True:
            body = {
                sent_as: value
                for name, value in request.items()
                if (sent_as := substitutes[name] if name in self._refused else name)
            }
            reply = await self._client.post(body)
            named = {name for name in substitutes if name in body and name.encode() in reply.body}
            if reply.status not in (400, 422) or not named:
                return reply
            log.debug("the judge refused %s (%s)", " and ".join(sorted(named)), reply.describe())
            self._refused |= named

    async def close(self) -> None:
        await self._client.service.close()
