ORDERS = set()


def create(case):
    ORDERS.add(case.nonce)
    return {"reference": case.nonce}


def remove(seed):
    if seed:
        ORDERS.remove(seed["reference"])
