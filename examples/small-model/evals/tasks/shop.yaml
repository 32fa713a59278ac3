- id: where-is-it
  input: Where is my order A17?
  checks:
    - {kind: tool_called, value: order_status, arguments: {order_id: A17}}
    - {kind: final_contains, value: Monday}

- id: unknown-order
  input: What is the status of order Z99?
  checks:
    - {kind: tool_called, value: order_status}
    - {kind: final_matches, value: "no such|not exist|n't exist|not (be )?found|(n't|not|unable to) find|no order", ignore_case: true}

- id: cancel
  input: Please cancel order B42.
  checks:
    - {kind: tool_called, value: cancel_order, arguments: {order_id: B42}}

- id: lamp-price
  input: How much is the lamp?
  checks:
    - {kind: final_contains, value: "19.99"}

- id: goodbye
  input: Thank you, that is all.
  checks:
    - {kind: max_turns, value: 1}
