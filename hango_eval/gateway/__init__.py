"""Everything between an agent and its model.

    a Python agent's own calls ── hook ────┐
    commands, child processes ─── proxy ───┼─► one exchange ─► its attempt's handlers ─► the provider
    commands, servers ─────────── address ─┘                   stubs · observer · replay

An entrance turns bytes into an `Exchange` (exchange.py), and gives it to the `CallRouter` (router.py) with
a function that sends it on. The router finds the attempt that made the call, and passes the exchange through
that attempt's handlers. Each `Handler` (handlers.py) may pass it on, send another in its place, or answer it.

The observer comes before replay, so that it sees a replayed call exactly as it sees a live one.
"""
