id: order-status
target:
  command: [node, agent.mjs]
input: Where is my order A17?
checks:
  - {kind: tool_called, value: lookup_order, arguments: {order: A17}}
  - {kind: final_contains, value: Monday}
  - {kind: max_cost, value: 0.01}
