"""A bare client for the local server's API, which shares no code with the gate's."""

import uuid

import httpx


class Client(httpx.Client):
    def __init__(self, server):
        key = server.env["HANGO_EVAL_API_KEY"]
        super().__init__(base_url=f"{server.url}/v1", headers={"Authorization": f"Bearer {key}"}, timeout=60)

    def agent(self, **definition):
        body = {"slug": f"agent-{uuid.uuid4().hex}", **definition}
        return self.post("/agents", json=body).raise_for_status().json()

    def session(self, agent=None):
        body = {"agent_id": (agent or self.agent())["id"]}
        return self.post("/sessions", json=body).raise_for_status().json()["id"]

    def start(self, session, text, **headers):
        return self.post(f"/sessions/{session}/runs", json={"input": text}, headers=headers)

    def run(self, session, text):
        """Start a run, wait for its stream to end, and return it."""
        run_id = self.start(session, text).raise_for_status().json()["id"]
        self.get(f"/runs/{run_id}/events").raise_for_status()
        return self.get(f"/runs/{run_id}").json()

    def messages(self, session):
        return self.get(f"/sessions/{session}/messages").json()["data"]

    def ask(self, session, text):
        assert self.run(session, text)["state"] == "succeeded"
        return self.messages(session)[-1]["content"]

    def file(self, session, path):
        return self.get(f"/sessions/{session}/files", params={"path": path})

    def usage(self, **filters):
        return self.get("/usage", params=filters).json()
