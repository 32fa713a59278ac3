"""Making the hango stand-in misbehave: on one route, or in every way at once and seeded."""

import random
import threading

from tests.support.fake_hango import error
from tests.support.http_server import DROP, Response

QUICKLY = ("--retry-for", "0.5s")


def on(hango, ending, reply):
    """Answer the route whose path ends so with `reply(normal response)`."""
    hango.intercept = lambda request, serve: (
        reply(serve(request)) if request.path.endswith(ending) else serve(request)
    )


def stable(attempt):
    return {
        k: v for k, v in attempt.items() if k not in ("id", "started_at", "run_id", "trace_id", "duration_ms")
    }


def renamed(old, new):
    def rename(value):
        if isinstance(value, dict):
            return {new if key == old else key: rename(item) for key, item in value.items()}
        return [rename(item) for item in value] if isinstance(value, list) else value

    return lambda normal: Response(normal.status, rename(normal.body))


class Faults:
    """Assign one to `hango.intercept`."""

    def __init__(self, hango, seed, rate=0.15, retry_after=0):
        self._hango, self._rate, self._retry_after = hango, rate, retry_after
        self._random, self._lock = random.Random(seed), threading.Lock()
        self._usage_asked = set()
        self.count = 0
        hango.page_size = 2

    def __call__(self, request, serve):
        with self._lock:
            failing = self._random.random() < self._rate
            fault = self._random.choice(["429", "502", "503", "dropped", "lost"]) if failing else None
            self.count += failing
        if fault == "lost":
            serve(request)
        if fault in ("dropped", "lost"):
            return DROP
        if fault:
            headers = {"Retry_After": self._retry_after} if fault == "429" else {}
            return error(int(fault), f"failed for {request.headers['Authorization']}", **headers)
        response = serve(request)
        if request.path == "/v1/usage" and request.query["run_id"] not in self._usage_asked:
            self._usage_asked.add(request.query["run_id"])
            return Response(200, {"input_tokens": 0, "output_tokens": 0, "cost_micro_cents": 0})
        if request.path.endswith("/events") and response.status == 200:
            response.body = self._untidy(response.body)
        return response

    def _untidy(self, events):
        yield b": ping\r\n\r\n"
        yield 'event: token\r\ndata: a\u2028data: {"state": "failed"}\r\ndata: b\r\n\r\n'.encode()
        for event in events:
            event = event.replace(b'{"state":', b'{"state":\ndata:').replace(b"\n", b"\r\n")
            cut = self._random.randrange(len(event))
            yield event[:cut]
            if self._random.random() < 0.25:
                raise ConnectionError
            yield event[cut:]
        if self._random.random() < 0.3:
            while not self._hango.stopping.wait(0.2):
                yield b": ping\r\n\r\n"
