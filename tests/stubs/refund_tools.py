"""The refunds agents' tools. One that runs says so in `ran.txt`."""

from pathlib import Path


def ran(tool):
    with Path("ran.txt").open("a") as file:
        file.write(f"{tool}\n")
    return f"real {tool}"


def lookup_order(order: str) -> str:
    """Finds an order."""
    return ran("lookup_order")


def issue_refund(order: str) -> str:
    """Refunds an order."""
    return ran("issue_refund")


def take_note(text: str) -> str:
    """Keeps a note."""
    return ran("take_note")


TOOLS = [lookup_order, issue_refund, take_note]
