"""Fitting a report into a number of bytes, most important part first."""

from collections.abc import Iterable


def size(text: str) -> int:
    return len(text.encode())


class Budget:
    def __init__(self, limit: int) -> None:
        self.left = limit
        self.exceeded = False

    def take(self, text: str) -> str:
        """The text if there is room for all of it, else nothing."""
        return "".join(self.take_while([text]))

    def take_while(self, pieces: Iterable[str], *, frame: str = "", share: float = 1) -> list[str]:
        """The leading pieces that fit in a share of what is left, with their `frame` if any do."""
        room, used, taken = self.left * share, size(frame), []
        for piece in pieces:
            if used + size(piece) > room:
                self.exceeded = True
                break
            used += size(piece)
            taken.append(piece)
        self.left -= used if taken else 0
        return taken
