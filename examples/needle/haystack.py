"""Plants a fact among noise. The noise is the same in every attempt; the fact is not."""

import random

SITES = ["Harbour", "Hilltop", "Meadow", "Quarry", "Riverside"]
GOODS = ["bolts", "cables", "crates", "filters", "pallets", "valves"]


def plant(case):
    noise = random.Random(7)
    lines = [
        f"{noise.choice(SITES)} received {noise.randint(2, 90)} {noise.choice(GOODS)}." for _ in range(200)
    ]
    code, decoy = case.nonce, "kovemi"
    lines.insert(40, f"The door code of Meadow is {decoy}.")
    lines.insert(130, f"The door code of Quarry is {code}.")
    return {"log": "\n".join(lines), "site": "Quarry", "code": code, "decoy": decoy}
