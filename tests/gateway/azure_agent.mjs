// Chooses its address as AzureOpenAI does in the `openai` package for Node: OPENAI_BASE_URL comes first.
const endpoint = process.argv[2] === "in-code" ? process.env.MY_ENDPOINT : undefined;
let base = process.env.OPENAI_BASE_URL;
if (base && endpoint) throw new Error("baseURL and endpoint are mutually exclusive");
base ||= `${endpoint ?? process.env.AZURE_OPENAI_ENDPOINT ?? process.env.MY_ENDPOINT}/openai`;

const reply = await fetch(`${base}/deployments/gpt-4o/chat/completions?api-version=2024-10-21`, {
  method: "POST",
  headers: { "api-key": "the-azure-key" },
  body: JSON.stringify({ model: "gpt-4o", messages: [{ role: "user", content: "Find it" }] }),
});
console.log(await reply.text());
