"""Sets what was seen beside what the spec expects, and finds the words and digits for the difference."""

from collections.abc import Mapping

import numpy as np

from rlconform.facts.tolerances import SAME_BITS, SETTING, close


class Comparison:
    """Row by row. It is true if any row is wrong; one that is NaN on either side is not right."""

    def __init__(
        self,
        seen: np.ndarray,
        expected: np.ndarray,
        tolerance: np.ndarray | float,
        among: np.ndarray | None = None,
    ) -> None:
        self._seen, self._expected, self._tolerance = seen, expected, tolerance
        self.among = np.ones(len(seen), dtype=bool) if among is None else among
        self.wrong = self._differs(expected)

    def _differs(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.among & ~(np.abs(self._seen - values) <= self._tolerance))

    def __bool__(self) -> bool:
        return bool(self.wrong.any())

    def rows(self, kind: str = "", verdict: str = "") -> str:
        """Such as "3 of 59 truncated rows had target = reward; for one, expected 3.41, saw 0.52"."""
        words = " ".join(filter(None, [count_of(self.wrong, self.among), kind, "rows", verdict]))
        known = self.wrong & np.isfinite(self._expected)
        return f"{words}; {example(known, self._expected, self._seen)}" if known.any() else words

    def explained_by(self, faults: Mapping[str, np.ndarray]) -> dict[str, bool]:
        """Whether the numbers that each fault would give are those seen, on every row."""
        return {name: not self._differs(values).any() for name, values in faults.items()}


def nearest(seen: float, faults: Mapping[str, float], tolerance: float = SETTING) -> dict[str, bool]:
    """Whether the setting that each fault would give is the one seen."""
    return {name: close(seen, value, tolerance) for name, value in faults.items()}


def count_of(wrong: np.ndarray, among: np.ndarray | None = None) -> str:
    among = np.ones(len(wrong), dtype=bool) if among is None else among
    return f"{int((wrong & among).sum())} of {int(among.sum())}"


def example(wrong: np.ndarray, expected: np.ndarray, seen: np.ndarray) -> str:
    """The wrong row that is furthest off."""
    row = int(np.where(wrong, np.nan_to_num(np.abs(expected - seen), nan=0.0), -1).argmax())
    digits = 7 if close(expected[row], seen[row], 2 * SETTING) else 4
    rounding = SAME_BITS * max(abs(expected[row]), abs(seen[row]))
    wanted, found = (0.0 if abs(value) < rounding else value for value in (expected[row], seen[row]))
    return f"for one, expected {wanted:.{digits}g}, saw {found:.{digits}g}"


def number(value: float) -> str:
    return f"{value + 0.0:.4g}"


def span(low: np.ndarray, high: np.ndarray, decimals: int = 3) -> str:
    return f"{np.round(low, decimals)} to {np.round(high, decimals)}"


def apart(one: float, other: float) -> tuple[str, str]:
    """Two numbers that differ, with enough digits to show it."""
    pairs = [(f"{one + 0.0:.{digits}g}", f"{other + 0.0:.{digits}g}") for digits in range(4, 18)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])
