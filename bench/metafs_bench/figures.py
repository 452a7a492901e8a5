"""A measured figure with its target, and a table of them."""

from dataclasses import dataclass

from .results import markdown, number


@dataclass(frozen=True)
class Figure:
    id: str  # kept for ever, and the same at any scale
    label: str
    value: float
    unit: str
    at_most: float | None = None

    def met(self) -> bool | None:
        return None if self.at_most is None else self.value <= self.at_most

    def row(self) -> list[str]:
        target = "" if self.at_most is None else f"{self.at_most:g}"
        verdict = {None: "", True: "met", False: "MISSED"}[self.met()]
        return [f"{self.label}, {self.unit}", number(self.value), target, verdict]


def table(figures: list[Figure]) -> str:
    return markdown([["", "measured", "at most", ""], *(figure.row() for figure in figures)])
