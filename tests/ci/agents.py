"""The source of an agent that makes one model call. A test puts a `PROMPT` before it."""

AGENT = """
import httpx, os

def answer(text):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}]
    body = {"model": "m", "messages": messages}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body, headers=headers)
    return reply.json()["choices"][0]["message"]["content"]
"""
