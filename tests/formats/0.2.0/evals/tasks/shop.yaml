- id: order
  critical: true
  setup: hooks.py:create
  input: Find {{seed.order}}
  checks:
    - {kind: tool_called, value: lookup_order}
    - {kind: python, value: "hooks.py:is_brief", with: {most: 9}}
- id: chat
  private: true
  steps:
    - input: file://greeting.txt
      checks: [{kind: final_contains, value: hello}]
    - input: Say goodbye.
- id: hopeless
  input: Fly.
  checks: [{kind: final_contains, value: airborne}]
