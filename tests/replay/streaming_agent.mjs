// Reads a streamed chat completion with nothing but Node's own fetch.
import { readFileSync } from "node:fs";

const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
  method: "POST",
  headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}`, "content-type": "application/json" },
  body: JSON.stringify({ model: "m", stream: true, messages: [{ role: "user", content: readFileSync(0, "utf8") }] }),
});
for (const [, chunk] of (await response.text()).matchAll(/^data: (\{.*)$/gm)) {
  process.stdout.write(JSON.parse(chunk).choices[0].delta.content ?? "");
}
