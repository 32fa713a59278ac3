rules:
  self-repository:
    # `uses: ./` also runs a copy or submodule in the workspace, and actionlint can check its inputs.
    disable: true
