// An agent in Node, with no dependencies. It reads a question on stdin and prints its answer.
// Nothing here is for the gate, which sees its calls because it follows OPENAI_BASE_URL, as SDKs do.
import { text } from "node:stream/consumers";

const ORDERS = { A17: "shipped on Monday" };
const TOOLS = [
  {
    type: "function",
    function: {
      name: "lookup_order",
      description: "The status of an order.",
      parameters: { type: "object", properties: { order: { type: "string" } }, required: ["order"] },
    },
  },
];

async function ask(messages) {
  const response = await fetch(`${process.env.OPENAI_BASE_URL ?? "https://api.openai.com/v1"}/chat/completions`, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
    body: JSON.stringify({ model: process.env.MODEL ?? "gpt-4o", messages, tools: TOOLS }),
  });
  if (!response.ok) throw new Error(`HTTP ${response.status}: ${await response.text()}`);
  return (await response.json()).choices[0].message;
}

const messages = [{ role: "user", content: await text(process.stdin) }];
let reply = await ask(messages);
while (reply.tool_calls?.length) {
  messages.push(reply);
  for (const call of reply.tool_calls) {
    const { order } = JSON.parse(call.function.arguments);
    messages.push({ role: "tool", tool_call_id: call.id, content: ORDERS[order] ?? "no such order" });
  }
  reply = await ask(messages);
}
console.log(reply.content);
