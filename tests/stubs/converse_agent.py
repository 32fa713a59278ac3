"""The refunds agent on Bedrock's Converse API, with its requests signed or not. Run by the worker."""

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from refund_tools import TOOLS


def with_converse(**options):
    client = boto3.client("bedrock-runtime", config=Config(**options))
    tools = {tool.__name__: tool for tool in TOOLS}
    config = {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": {}}}} for name in tools]}
    messages = []

    def answer(text):
        content = [{"text": text}]
        while content:
            messages.append({"role": "user", "content": content})
            reply = client.converse(modelId="amazon.nova-pro-v1:0", messages=messages, toolConfig=config)
            messages.append(reply["output"]["message"])
            calls = [block["toolUse"] for block in messages[-1]["content"] if "toolUse" in block]
            results = [(call["toolUseId"], tools[call["name"]](**call["input"])) for call in calls]
            content = [{"toolResult": {"toolUseId": id, "content": [{"text": out}]}} for id, out in results]
        return messages[-1]["content"][-1]["text"]

    return answer


# As with a Bedrock API key, which boto3 sends only over HTTPS.
converse = with_converse(signature_version=UNSIGNED)
signed_converse = with_converse()
