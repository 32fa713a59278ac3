- &rows
  id: csv
  cases: rows.csv
  input: "{{case.question}}"
  checks: [{kind: final_contains, value: "{{case.word}}"}]
- {<<: *rows, id: tsv, cases: rows.tsv}
- {<<: *rows, id: jsonl, cases: rows.jsonl}
- <<: *rows
  id: inline
  cases:
    - question: |
        Say plum,
        twice.
      word: plum
