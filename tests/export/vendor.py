"""What the two stand-ins share: a key, a hook for faults, and a record of bodies that broke a contract."""

import threading

from tests.support.http_server import Response, StandIn


class Vendor(StandIn):
    def __init__(self):
        super().__init__()
        self.violations = []
        self.intercept = lambda request, serve: serve(request)
        self._lock = threading.Lock()

    def handle(self, request):
        return self.intercept(request, self.serve)

    def serve(self, request):
        sent = request.headers.get("Authorization")
        if sent != self.authorization and not request.path.endswith("/health"):
            return Response(401, {"message": f"Invalid credentials: {sent}"})
        with self._lock:
            try:
                return self.route(request) or Response(404, {"message": "not found"})
            except Exception as error:
                self.violations.append(f"{request.method} {request.path}: {error!r}")
                return Response(400, {"message": "Invalid request data"})

    def posts(self, *endings):
        return [r for r in self.requests if r.method == "POST" and r.path.endswith(endings)]

    @property
    def everything_received(self):
        return "\n".join(request.target + request.body.decode() for request in self.requests)

    def fail(self, ending, response, times=None, after_serving=False):
        """Answer POSTs to a route with `response`: always, or the first few times."""
        turns = iter(range(times or 10**9))

        def intercept(request, serve):
            if request.method != "POST" or not request.path.endswith(ending) or next(turns, None) is None:
                return serve(request)
            if after_serving:
                serve(request)
            return response

        self.intercept = intercept
