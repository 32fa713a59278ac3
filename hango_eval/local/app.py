"""The web application: the routes, behind a key, with every refusal in hango's error format."""

import secrets

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hango_eval.local.api import Api
from hango_eval.local.replies import error_reply
from hango_eval.local.tenant import Tenant

MAX_BODY_BYTES = 16 * 1024 * 1024


def create_app(tenant: Tenant) -> Starlette:
    return Starlette(
        routes=Api(tenant).routes(),
        middleware=[Middleware(RequireKey, key=tenant.options.api_key)],
        exception_handlers={HTTPException: _refuse, ValidationError: _refuse_body},  # type: ignore[dict-item]
        max_body_size=MAX_BODY_BYTES,
    )


class RequireKey:
    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self.app = app
        self.key = key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowed = self._accepts(Headers(scope=scope).get("Authorization", ""))
        answer = self.app if allowed else error_reply(401, "the bearer key is missing or wrong")
        await answer(scope, receive, send)

    def _accepts(self, authorization: str) -> bool:
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer" or not key:
            return False
        return self.key is None or secrets.compare_digest(key.encode(), self.key.encode())


async def _refuse(_: Request, error: HTTPException) -> Response:
    return error_reply(error.status_code, error.detail)


async def _refuse_body(_: Request, error: ValidationError) -> Response:
    problems = (f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg']}" for each in error.errors())
    return error_reply(400, "; ".join(problems))
