import json

import pytest

from hango_eval.llm.formats import FORMATS

CUT_OFF = {"message": {"content": "Hel"}}


def error(message="", **fields):
    return {"error": {"message": message} | fields}


def google(code, status, message, quota=None):
    details = [{"violations": [{"quotaId": quota}]}] if quota else []
    return {"error": {"code": code, "status": status, "message": message, "details": details}}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (429, error("Rate limit reached", code="rate_limit_exceeded"), "transient"),
        (429, [error("You exceeded your current quota", code=429)], "transient"),
        (413, error("Request too large on tokens per minute", code="rate_limit_exceeded"), "transient"),
        (529, error("Overloaded", type="overloaded_error"), "transient"),
        (520, "<html>Web server is returning an unknown error</html>", "transient"),
        (522, "", "transient"),
        (200, error("Provider returned error", code=502), "transient"),
        (200, error("The server had an error", type="server_error"), "transient"),
        (200, {"error": "model is loading"}, "transient"),
        (200, "", "transient"),
        (429, error("You exceeded your current quota", code="insufficient_quota"), "quota"),
        (400, error("Your credit balance is too low", type="invalid_request_error"), "quota"),
        (402, error("Payment required"), "quota"),
        (200, error("Insufficient credits", code=402), "quota"),
        (401, error("invalid x-api-key", type="authentication_error"), "key"),
        (403, "Forbidden", "key"),
        (400, [error("API key not valid. Please pass a valid API key.")], "key"),
        (403, error('m requires moderation. Your input was flagged for "violence"', code=403), "declined"),
        (400, error("The response was filtered", code="content_filter"), "declined"),
        (404, error("The model does not exist", code="model_not_found"), "declined"),
        (400, error("m is not a valid model ID"), "declined"),
        (307, "", "declined"),
        (400, error("Too many tokens", code="context_length_exceeded"), "overlong"),
        (400, error("prompt is too long: 210000 tokens > 200000 maximum"), "overlong"),
        (500, error("the request exceeds the available context size"), "overlong"),
        (200, error("Your input exceeds the context window", code="context_length_exceeded"), "overlong"),
        (400, error("Too many tokens in prompt: 300000 > 200000"), "overlong"),
        (400, error("Please reduce the length of the messages or completion."), "overlong"),
        (400, error("Prompt too long"), "overlong"),
        (413, "", "overlong"),
        (400, error("Invalid schema for function 'add'", type="invalid_request_error"), "invalid"),
        (400, error("Unknown parameter: 'moderation'."), "invalid"),
        (400, error("Invalid schema for function 'set_rate_limit'"), "invalid"),
        (422, {"detail": [{"msg": "field required"}]}, "invalid"),
        *((status, "", "invalid") for status in (406, 411, 414, 415, 431)),
        (200, error("Bad", type="invalid_request_error"), "invalid"),
        (200, "<html>Sign in</html>", "unreadable"),
        (200, {"id": "1"}, "unreadable"),
        (400, {"message": "The provided model identifier is invalid."}, "declined"),
        (400, {"message": "Input is too long for requested model."}, "overlong"),
        (400, {"message": "Your request exceeds the service quota for your account."}, "transient"),
        (403, {"Message": "The security token included in the request is expired"}, "key"),
        (424, {"message": "The model failed."}, "transient"),
        (429, {"message": "Too many tokens, please wait before trying again."}, "transient"),
        (400, google(400, "INVALID_ARGUMENT", "API key expired. Please renew the API key."), "key"),
        (400, google(400, "FAILED_PRECONDITION", "User location is not supported."), "declined"),
        (403, google(403, "PERMISSION_DENIED", "The caller does not have permission"), "key"),
        (403, google(403, "PERMISSION_DENIED", "CachedContent not found (or permission denied)"), "declined"),
        (429, google(429, "RESOURCE_EXHAUSTED", "Quota exceeded.", "RequestsPerMinute"), "transient"),
        (429, google(429, "RESOURCE_EXHAUSTED", "Quota exceeded.", "RequestsPerDayPerProject"), "quota"),
        (499, google(499, "CANCELLED", "The operation was cancelled."), "transient"),
    ],
)
def test_whose_fault_it_is(status, body, kind):
    sent = (body if isinstance(body, str) else json.dumps(body)).encode()
    faults = [wire_format.read_reply(status, sent).fault for wire_format in FORMATS.values()]
    assert [(fault.kind, fault.is_callers) for fault in faults] == [
        (kind, kind in ("overlong", "invalid"))
    ] * len(FORMATS)


@pytest.mark.parametrize(
    ("api", "document", "kind"),
    [
        ("openai", {"choices": [{"finish_reason": "error", "message": {"content": "Hel"}}]}, "transient"),
        ("openai", {"choices": [CUT_OFF | {"finish_reason": "insufficient_system_resource"}]}, "transient"),
        ("openai", {"choices": [CUT_OFF], "x_groq": {"error": "over_capacity"}}, "transient"),
        ("openai", {"choices": [error("No credit", code=402)]}, "quota"),
        ("responses", {"status": "failed", "output": []} | error(code="rate_limit_exceeded"), "transient"),
        ("responses", {"status": "failed", "output": []} | error(code="invalid_image"), "invalid"),
        ("responses", {"status": "queued", "output": []}, "unreadable"),
        ("anthropic", {"content": [], "stop_reason": "server_timeout"}, "transient"),
    ],
)
def test_a_failure_in_the_shape_of_a_reply(api, document, kind):
    assert FORMATS[api].read_reply(200, json.dumps(document).encode()).fault.kind == kind
