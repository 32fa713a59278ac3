rules:
  unpinned-uses:
    config:
      policies:
        # GitHub's own actions follow their major version. Any other must be pinned to a commit.
        "actions/*": ref-pin
        "*": hash-pin
  self-repository:
    # `uses: ./` also runs a copy or submodule in the workspace, and actionlint can check its inputs.
    disable: true
