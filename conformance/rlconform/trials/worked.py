"""The worked cases, run on a subject's own update and loss functions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from rlconform.cases import CLASSIC_CASES, FORMULA_CASES
from rlconform.cases.whole_updates import LADDER, OPTIONS, Row, UpdateCase
from rlconform.crashes import declined, raise_if_own
from rlconform.errors import describe_exception
from rlconform.findings import Finding
from rlconform.spec import algorithms_with
from rlconform.subject import Role, Unsupported
from rlconform.trials.tables import Update, Worksheet
from rlconform.trials.trial import Subject, Trial, Unseen, trial

_TOLERANCE = 1e-3  # of the largest expected entry; float32 and tanh's curvature take a half of it at most
_WHAT = {
    "target": "the targets",
    "critic": "the loss's gradient in Q",
    "value": "the loss's gradient in V",
    "actor": "the loss's gradient in the actor's output",
    "temperature": "the temperature's gradient",
}


class Ladder:
    """One subject's climb: the scale of each of its losses, and the dialects it has shown."""

    def __init__(self, subject: Subject) -> None:
        self.worksheet = Worksheet(subject)
        self.scales: dict[Role, float] = {}
        self.dialects: set[str] = set()

    def applies(self, case: UpdateCase) -> bool:
        if case.dialect and case.dialect not in self.dialects:
            return False
        try:
            run = self.worksheet.agent_for(case)
            wanted = {*OPTIONS[run.subject.algorithm], *case.options}
            if unread := sorted(wanted - run.read.keys()):
                raise Unsupported(f"the adapter does not pass on {', '.join(unread)}")
        except Unsupported:
            if not case.options or case.sets_scale:
                raise
            return False
        roles = run.roles()
        if case.reads == "temperature":
            return "log_alpha" in roles or "alpha" in roles
        return not case.critic2 or "critic2" in roles

    def mistake(self, case: UpdateCase) -> tuple[str, str] | None:
        """What was wrong and the fault that explains it, or None if the answer was right."""
        for seen in self._answers(case, self.worksheet.update(case)):
            answers = case.expected if isinstance(case.expected, Mapping) else {"": case.expected}
            right = [dialect for dialect, row in answers.items() if _matches(case, seen, row)]
            self.dialects.update(right)
            if right:
                continue
            expected = next(iter(answers.values()))
            if any(_close(seen, row) for row in case.ambiguous):
                raise Unseen(f"in {case.name!r} the answer, {_row(seen)}, fits faults of several clauses")
            if case.reads != "temperature" and _rescaled(case, seen, expected):
                raise Unseen(f"in {case.name!r} the gradient is right but for its size, as if clipped")
            factor = ", or a positive multiple" if case.sets_scale else ""
            fault = next((fault for fault, row in case.faults.items() if _matches(case, seen, row)), None)
            return (
                f"{_WHAT[case.reads]} should be {_row(expected)}{factor}; saw {_row(seen)}",
                f"This matches {fault}." if fault else "",
            )
        return None

    def _answers(self, case: UpdateCase, update: Update) -> Iterator[np.ndarray]:
        if case.reads == "temperature":
            yield update.temperature()
            return
        critics: list[Role] = [role for role in update.run.roles() if role.startswith("critic")]
        for role in critics if case.reads in ("target", "critic") else [cast(Role, case.reads)]:
            gradient = update.by_row(role)
            if case.sets_scale:
                self.scales[role] = _multiple(gradient, cast(Row, case.expected))
                yield gradient
            elif case.reads == "target":
                # In these cases every Q(s, a) is 0, so the gradient is a multiple of 0 − y.
                yield -gradient / self.scales[role]
            else:
                yield gradient / self.scales[role]


def _multiple(seen: np.ndarray, row: Row) -> float:
    return float(seen @ np.array(row) / max(np.dot(row, row), 1e-12))


def _close(seen: np.ndarray, row: Row) -> bool:
    return np.allclose(seen, row, rtol=0, atol=_TOLERANCE * max(0.1, *map(abs, row)))


def _proportional(seen: np.ndarray, row: Row) -> bool:
    scale = _multiple(seen, row)
    return scale > 0 and _close(seen / scale, row)


def _matches(case: UpdateCase, seen: np.ndarray, row: Row) -> bool:
    return _proportional(seen, row) if case.sets_scale else _close(seen, row)


def _rescaled(case: UpdateCase, seen: np.ndarray, expected: Row) -> bool:
    """Norm clipping can do this to any gradient, so it counts as wrong only where a named fault fits."""
    named = any(_close(seen, row) for row in case.faults.values())
    return not named and _proportional(seen, expected)


def _row(values: Row | np.ndarray) -> str:
    return f"({', '.join(f'{round(float(value), 6) + 0:.4g}' for value in values)})"


def _climb(subject: Subject) -> Iterator[Finding]:
    ladder = Ladder(subject)
    cases = [case for case in LADDER if subject.algorithm in case.algorithms]
    passed = defaultdict(list)
    for rung, case in enumerate(cases):
        try:
            if not ladder.applies(case):
                continue
            mistake = ladder.mistake(case)
        except Unsupported as reason:
            stop = f"the worked cases cannot tell: {reason}"
        except Exception as error:
            raise_if_own(error)
            stop = f"worked case {case.name!r} raised {describe_exception(error)}"
            if case.clause:
                yield Finding(case.clause, "error", stop)
        else:
            if mistake is None:
                passed[case.clause].append(repr(case.name))
                continue
            stop = f"the worked cases rest on an earlier one, {case.name!r}, where {mistake[0]}"
            if case.clause:
                yield Finding(case.clause, "fail", f"worked case {case.name!r}: {mistake[0]}", mistake[1])
                if mistake[1] and not (case.foundation or case.sets_scale):
                    continue
        yield from (
            Finding(later.clause, "unchecked", stop, basis="nothing")
            for later in cases[rung:]
            if later.clause
        )
        break
    for clause, names in passed.items():
        if clause:
            yield Finding(
                clause, "pass", f"its own update reproduced the worked numbers in {', '.join(names)}"
            )


def _ladder_trial(algorithm: str) -> Trial:
    clauses = dict.fromkeys(case.clause for case in LADDER if case.clause and algorithm in case.algorithms)
    return trial("worked cases", (algorithm,), *clauses)(_climb)


LADDERS = tuple(_ladder_trial(algorithm) for algorithm in OPTIONS)


@trial("loss functions", algorithms_with(), *{case.clause: None for case in (*CLASSIC_CASES, *FORMULA_CASES)})
def loss_functions(subject: Subject) -> Iterator[Finding]:
    """For the few subjects that offer their losses as functions. To the rest it has nothing to say."""
    adapter: Any = subject.adapter
    cases = [(case, adapter) for case in CLASSIC_CASES if hasattr(adapter, "sac_loss")]
    cases += [(case, adapter.formulas) for case in FORMULA_CASES if hasattr(adapter, "formulas")]
    for case, target in cases:
        if subject.algorithm not in case.algorithms:
            continue
        try:
            yield case.check(target)
        except Unsupported as reason:
            yield declined(case.clause, reason)
        except Exception as error:
            raise_if_own(error)
            yield Finding(
                case.clause, "error", f"worked case {case.name!r} raised {describe_exception(error)}"
            )
