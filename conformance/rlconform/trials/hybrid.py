"""hybrid.*: a library's distribution over Dict actions, against the reference's in float64.

Spaces of one part try each formula. Mixed spaces then try the slicing, and the joining of the parts.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlconform.cases import HYBRID_CASES
from rlconform.crashes import declined, raise_if_own
from rlconform.errors import describe_exception
from rlconform.findings import Finding, worst
from rlconform.spec import algorithms_with
from rlconform.subject import HasHybridActions, HybridDistribution, Unsupported
from rlconform.trials.runs import LedgerRun
from rlconform.trials.trial import Subject, Unseen, trial
from rlreference.hybrid import Hybrid, parts_of, widths_of

_FACTORS = (0.25, 2.0)  # discrete, continuous
_ROWS = 5
_DRAWS = 2000
_CLAUSES = ("hybrid.dims", "hybrid.slicing", "hybrid.log-prob", "hybrid.entropy", "hybrid.sample")


def _box(size: int, bound: float = 100.0) -> spaces.Box:
    """By default so wide that no sample is clipped, whether or not the distribution itself clips."""
    return spaces.Box(-bound, bound, (size,), np.float32)


def _dict(*parts: spaces.Space) -> spaces.Dict:
    return spaces.Dict(dict(zip("abcdefgh", parts, strict=False)))


def _single_spaces() -> list[spaces.Dict]:
    return [
        _dict(p) for p in (_box(3), spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3))
    ]


def _mixed_spaces() -> list[spaces.Dict]:
    choice, choices, bits = spaces.Discrete(3), spaces.MultiDiscrete([4, 2]), spaces.MultiBinary(2)
    return [
        _dict(_box(2), choice, _box(1), choices, bits, _box(3)),
        _dict(choices, _box(3), bits, choice, _box(2), spaces.Discrete(2)),
        _dict(choice, _dict(_box(2), bits), _box(1)),
    ]


def _name(space: spaces.Space) -> str:
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(map(_name, space.spaces.values()))})"
    if isinstance(space, spaces.Box):
        return f"Box({space.shape[0]})"
    return str(space).replace("np.int64", "")


class _Wrong(Exception):
    def __init__(self, message: str, fault: str | None = None) -> None:
        super().__init__(message)
        self.diagnosis = f"This matches {fault}." if fault else ""


@dataclass
class _Inputs:
    space: spaces.Dict
    outputs: Tensor
    log_std: Tensor

    @classmethod
    def random(cls, space: spaces.Dict, rows: int = _ROWS) -> "_Inputs":
        widths = widths_of(space)
        return cls(space, torch.randn(rows, widths.outputs), torch.rand(widths.log_stds) * 2 - 1)

    @property
    def reference(self) -> Hybrid:
        return Hybrid(self.space, self.outputs.double(), self.log_std.double())


Build = Callable[[spaces.Dict], HybridDistribution]


def _dims(build: Build, space: spaces.Dict) -> None:
    expected, seen = tuple(widths_of(space)), tuple(map(int, build(space).dims()))
    if seen != expected:
        raise _Wrong(f"outputs, action columns and log-std entries should number {expected}; saw {seen}")


def _slicing(build: Build, space: spaces.Dict) -> None:
    """An output or a log-std may change the log-probability only in league with its own part's columns."""
    distribution, inputs = build(space), _Inputs.random(space, rows=1)
    parts = parts_of(space)
    output_owner, column_owner, std_owner = (
        np.repeat(range(len(parts)), sizes) for sizes in zip(*map(widths_of, parts), strict=True)
    )
    # Row 0 is all zeros, and row c + 1 has a 1 in column c: both are valid in every kind of part.
    actions = torch.cat([torch.zeros(1, len(column_owner)), torch.eye(len(column_owner))])

    def effects(outputs: Tensor, log_std: Tensor) -> Tensor:
        log_prob = distribution.log_prob(outputs.repeat(len(actions), 1), log_std, actions).detach()
        if log_prob.shape != (len(actions),):
            raise Unseen("the log-probability is not one value a row")
        return log_prob[1:] - log_prob[0]

    usual = effects(inputs.outputs, inputs.log_std)
    for kind, owners in (("network output", output_owner), ("log-std entry", std_owner)):
        for index, nudge in enumerate(torch.eye(len(owners))):
            on_outputs = owners is output_owner
            nudged = effects(
                inputs.outputs + nudge if on_outputs else inputs.outputs,
                inputs.log_std if on_outputs else inputs.log_std + nudge,
            )
            for column in np.flatnonzero((nudged - usual).abs() > 1e-3):
                if column_owner[column] != owners[index]:
                    raise _Wrong(
                        f"{kind} {index} belongs to part {owners[index] + 1}, and it decides the probability "
                        f"of action column {column}, which belongs to part {column_owner[column] + 1}",
                        "an offset that does not advance, or advances by another kind of width",
                    )


def _compare(what: str, seen: Tensor, expected: Tensor, faults: dict[str, Tensor] | None = None) -> None:
    def matches(answer: Tensor) -> bool:
        return torch.allclose(seen.detach().double(), answer, rtol=1e-4, atol=1e-4)

    if seen.shape != expected.shape:
        raise _Wrong(f"the {what} should have shape {tuple(expected.shape)}; saw {tuple(seen.shape)}")
    if not matches(expected):
        row = int((seen.detach() - expected).abs().reshape(len(seen), -1).amax(1).argmax())
        want, got = (np.round(rows[row].detach().double().numpy(), 4).tolist() for rows in (expected, seen))
        fault = next((fault for fault, answer in (faults or {}).items() if matches(answer)), None)
        raise _Wrong(f"the {what} of row {row} should be {want}; saw {got}", fault)


def _log_prob(build: Build, space: spaces.Dict) -> None:
    inputs = _Inputs.random(space)
    reference = inputs.reference
    action = reference.sample().float()
    pieces = zip(reference.parts, action.double().split(reference.columns, -1), strict=True)
    terms = torch.stack([part.log_prob(piece) for part, piece in pieces])
    faults = {
        "averaging over the parts": terms.mean(0),
        "keeping the last part alone": terms[-1],
        "keeping the first part alone": terms[0],
        "averaging over a part's columns": terms.sum(0) / action.shape[1],
    }
    seen = build(space).log_prob(inputs.outputs, inputs.log_std, action)
    _compare("log-probability", seen, reference.log_prob(action.double()), faults)


def _entropy(build: Build, space: spaces.Dict) -> None:
    inputs = _Inputs.random(space)
    entropy = inputs.reference.entropy
    discrete, continuous = _FACTORS
    faults = {
        "ignoring both factors": entropy(),
        "swapping the factors": entropy(continuous, discrete),
        "giving every part the discrete factor": entropy(discrete, discrete),
        "giving every part the continuous factor": entropy(continuous, continuous),
        "averaging over the parts": entropy(*_FACTORS) / len(parts_of(space)),
    }
    seen = build(space).entropy(inputs.outputs, inputs.log_std)
    _compare(f"entropy (factors {discrete} and {continuous})", seen, entropy(*_FACTORS), faults)


def _sample(build: Build, space: spaces.Dict) -> None:
    distribution, inputs = build(space), _Inputs.random(space)
    _compare("mode", distribution.mode(inputs.outputs, inputs.log_std), inputs.reference.mode())
    inputs.outputs = inputs.outputs[:1].repeat(_DRAWS, 1)
    seen, expected = distribution.sample(inputs.outputs, inputs.log_std).detach(), inputs.reference.sample()
    if seen.shape != expected.shape:
        raise _Wrong(f"{_DRAWS} samples should have shape {tuple(expected.shape)}; saw {tuple(seen.shape)}")
    # Two samples of one law are this far apart, by Kolmogorov and Smirnov's measure, once in 10⁸.
    limit = np.sqrt(np.log(2e8) / _DRAWS)
    for column, (ours, theirs) in enumerate(zip(expected.T.numpy(), seen.T.double().numpy(), strict=True)):
        points = np.concatenate([ours, theirs])
        below = [np.searchsorted(np.sort(draws), points, side="right") / _DRAWS for draws in (ours, theirs)]
        if np.abs(below[0] - below[1]).max() > limit:
            raise _Wrong(
                f"{_DRAWS} samples of column {column} should have mean {ours.mean():.2f} and deviation "
                f"{ours.std():.2f}; saw {theirs.mean():.2f} and {theirs.std():.2f}",
                "returning the mode" if theirs.std() == 0 else None,
            )


def _judge(
    clause: str, test: Callable[[Build, spaces.Dict], None], build: Build, tried: Sequence[spaces.Dict]
) -> Finding:
    held, gaps = 0, []
    for space in tried:
        try:
            test(build, space)
        except Unsupported as unsupported:
            gaps.append(declined(clause, unsupported))
        except _Wrong as wrong:
            return Finding(clause, "fail", f"on {_name(space)}, {wrong}", wrong.diagnosis)
        except Exception as error:
            raise_if_own(error)
            return Finding(clause, "fail", f"on {_name(space)}, it raised {describe_exception(error)}")
        else:
            held += 1
    if not held or any(gap.verdict == "unchecked" for gap in gaps):
        return worst(gaps)
    return Finding(clause, "pass", f"agreed with the reference on {held} Dict spaces")


def _judge_variant(build: Build) -> Iterator[Finding]:
    single, mixed = _single_spaces(), _mixed_spaces()
    yield (dims := _judge("hybrid.dims", _dims, build, single + mixed))
    if dims.verdict == "fail":
        yield from (Finding(clause, "unchecked", "it rests on hybrid.dims") for clause in _CLAUSES[1:])
        return
    if _judge("hybrid.log-prob", _log_prob, build, single).verdict == "fail":
        slicing = Finding(
            "hybrid.slicing", "unchecked", "it is seen through the log-probability, which is wrong"
        )
    else:
        slicing = _judge("hybrid.slicing", _slicing, build, mixed)
    yield slicing
    for clause, test in zip(_CLAUSES[2:], (_log_prob, _entropy, _sample), strict=True):
        finding = _judge(clause, test, build, single if slicing.verdict == "fail" else single + mixed)
        if slicing.verdict == "fail" and finding.verdict == "pass":
            finding = Finding(clause, "unchecked", "joining the parts rests on hybrid.slicing")
        yield finding


@trial("hybrid distribution", algorithms_with("hybrid"), *_CLAUSES)
def distribution(subject: Subject) -> Iterator[Finding]:
    subject.require("distributions")
    torch.manual_seed(subject.seed)
    for variant in cast(HasHybridActions, subject.adapter).distributions:
        findings = list(_judge_variant(partial(_with_factors, variant)))
        yield from findings
        # The worked cases mix every kind of part, so on their own they could not tell clauses apart.
        held = [finding.clause for finding in findings if finding.verdict == "pass"]
        if all(finding.verdict != "fail" for finding in findings):
            for case in HYBRID_CASES:
                if case.clause in held:
                    with suppress(Unsupported):
                        yield case.check(variant, "float32")


def _with_factors(variant: type[HybridDistribution], space: spaces.Dict) -> HybridDistribution:
    return variant(space, *_FACTORS)


@trial("hybrid actions", algorithms_with("hybrid"), "data.action-bounds")
def bounds(subject: Subject) -> Iterator[Finding]:
    subject.require("distributions")
    space = _dict(_box(2, bound=0.1), spaces.Discrete(3), _box(1, bound=0.2))
    actions = [entry.action for entry in LedgerRun(subject, action_space=space).learn_rounds(1).entries]
    if not actions:
        raise Unseen("no environment was stepped")
    for key, part in space.items():
        if not isinstance(part, spaces.Box):
            continue
        sizes = np.array([np.abs(action[key]).max() for action in actions])
        if outside := int((sizes > part.high[0] + 1e-6).sum()):
            yield Finding(
                "data.action-bounds",
                "fail",
                f"a Dict's Box part was outside ±{part.high[0]:g} in {outside} of {len(actions)} steps, "
                f"as far as {sizes.max():.3g}",
                "This matches clipping a plain Box action and not the Box parts of a Dict.",
                advisory=True,
            )
            return
    yield Finding("data.action-bounds", "pass", f"{len(actions)} Dict actions were inside their space")
