"""optim.clip: the size at which each step applies its gradient."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from rlconform.checks.reading.run import Run
from rlconform.checks.reading.steps import Applied
from rlconform.checks.sheet import Sheet, close, loss_at, matching, number
from rlconform.evidence.recording import Backward
from rlconform.evidence.weights import Weight

_MEASURING_ONLY = 1e3  # a limit this high is a common way to log the norm


def check(run: Run, applied: list[Applied], sheet: Sheet) -> None:
    _idle_calls(run, applied, sheet)
    _norms(run, applied, sheet)


def _idle_calls(run: Run, applied: list[Applied], sheet: Sheet) -> None:
    """A line that asks for clipping must, at least once, lie between a gradient and its step."""
    spans = defaultdict(list)
    for one in applied:
        spans[one.weight].append((one.sources[-1].time, one.step.time))
    by_line = defaultdict(list)
    for clip in run.recording.clips:
        if clip.limit < _MEASURING_ONLY and clip.time < applied[-1].step.time:
            by_line[clip.place].append(clip)
    for place, clips in by_line.items():
        acting = [c for c in clips if any(a < c.time < b for w in c.weights for a, b in spans[w])]
        at = place.sentence("Clipped")
        if sum(not clip.weights for clip in clips) > 1:
            message = f"clipping to a norm of {number(clips[0].limit)} is given no weights"
            sheet.failed("optim.clip", message, "This matches an exhausted `parameters()` generator.", at)
        elif len(clips) > 1 and not acting:
            message = f"clipping to a norm of {number(clips[0].limit)} reaches no gradient that is applied"
            diagnosis = "This matches clipping before `backward()`, after `step()`, or another network."
            sheet.failed("optim.clip", message, diagnosis, at)


def _norms(run: Run, applied: list[Applied], sheet: Sheet) -> None:
    by_pass: dict[Backward, list[Applied]] = defaultdict(list)
    for one in applied:
        by_pass[one.sources[-1]].append(one)
    told, limits, largest = run.told.get("max_grad_norm"), [], 0.0
    altered = False
    networks = list({frozenset(w for w in call.weights if not w.statistic) for call in run.calls[-2000:]})
    for backward, group in by_pass.items():
        at = group[0].step.place.sentence("Stepped")
        factors = {one.weight: _factor(one, backward) for one in group}
        if None in factors.values():
            _altered(group, backward, told, sheet, at)
            altered = True
            continue
        for factor, weights in _alike({w: f for w, f in factors.items() if f is not None}):
            norms = {weight: backward.accumulated[weight].norm for weight in weights}
            norm = factor * float(np.linalg.norm(list(norms.values())))
            inside = [[norms[w] for w in network if w in norms] for network in networks]
            split = any(0 < len(network & set(norms)) < len(network & set(factors)) for network in networks)
            if close(factor, 1, 1e-5):
                # Each network may have been clipped by itself; a lone temperature usually is not at all.
                largest = max([largest, *(float(np.linalg.norm(part)) for part in inside if part)])
            elif split:
                sheet.failed(
                    "optim.clip",
                    "the tensors of one network are rescaled by different factors",
                    _uneven(factors, backward),
                    at,
                )
            else:
                limits.append((norm, factor))
        if told and largest > told * 1.001:
            message = f"the gradient norm was limited to {told}, and a step applied one of {number(largest)}"
            sheet.failed(
                "optim.clip",
                message,
                "This matches clipping before `backward()`, after `step()`, or not at all.",
                at,
            )
        if told and (off := [norm for norm, _ in limits if not close(norm, told, 2e-3)]):
            sheet.failed(
                "optim.clip",
                f"the gradient norm was limited to {told}, and a step's was cut to {number(off[0])}",
                at=at,
            )
    if limits or not altered:
        _conclude(run, limits, sheet)


def _conclude(run: Run, limits: list[tuple[float, float]], sheet: Sheet) -> None:
    """`limits`: the norm that each rescaled gradient was left with, and the factor."""
    told = run.told.get("max_grad_norm")
    if not limits and (told or any(clip.limit < _MEASURING_ONLY for clip in run.recording.clips)):
        sheet.unchecked("optim.clip", "no gradient exceeded the limit")
    elif not limits:
        sheet.inapplicable("optim.clip", "no gradient was clipped, and no limit is known")
    elif close(min(f for _, f in limits), max(f for _, f in limits), 1e-5) and len(limits) > 1 and not told:
        sheet.inapplicable("optim.clip", "gradients are rescaled by a constant, not clipped")
    elif "max_grad_norm" in run.told and told is None:
        sheet.failed(
            "optim.clip", f"no limit was set, and gradients are cut to a norm of {number(limits[0][0])}"
        )
    else:
        sheet.measured("max_grad_norm", float(f"{np.median([norm for norm, _ in limits]):.4g}"))
        norms = " to ".join(dict.fromkeys(f"{pick(limits)[0]:.3g}" for pick in (min, max)))
        sheet.passed("optim.clip", f"{len(limits)} gradients were rescaled to a norm of {norms}")


def _uneven(factors: Mapping[Weight, float | None], backward: Backward) -> str:
    cut = {weight: factor for weight, factor in factors.items() if factor and not close(factor, 1, 1e-5)}
    norms = [factor * backward.accumulated[weight].norm for weight, factor in cut.items()]
    alone = close(min(norms), max(norms), 2e-3)
    twice = close(min(cut.values()), max(cut.values()) ** 2)
    return matching({"clipping each tensor alone, or listing shared ones twice": alone or twice})


def _factor(one: Applied, backward: Backward) -> float | None:
    """The number that the gradient was multiplied by between the backward pass and the step."""
    made, used = backward.accumulated[one.weight].after, one.step.gradients[one.weight]
    factor = float(used @ made / max(made @ made, 1e-300))
    return factor if np.abs(used - factor * made).max() <= 1e-5 * np.abs(used).max() else None


def _alike(factors: Mapping[Weight, float]) -> list[tuple[float, list[Weight]]]:
    groups: list[tuple[float, list[Weight]]] = []
    for weight, factor in sorted(factors.items(), key=lambda pair: pair[1]):
        if not groups or abs(factor - groups[-1][0]) > 1e-5 * factor:
            groups.append((factor, []))
        groups[-1][1].append(weight)
    return groups


def _altered(group: list[Applied], backward: Backward, told: float | None, sheet: Sheet, at: str) -> None:
    pairs = [(backward.accumulated[one.weight].after, one.step.gradients[one.weight]) for one in group]
    limit = max(np.abs(used).max() for _, used in pairs)
    if not all(np.allclose(made.clip(-limit, limit), used) for made, used in pairs):
        sheet.unexplained(
            "optim.fresh-gradients",
            "gradients are changed between the backward pass and the step",
            loss_at(backward.place),
        )
        sheet.unchecked("optim.clip", "gradients are changed in another way than by clipping")
    elif told:
        sheet.failed(
            "optim.clip",
            f"each element is clipped to ±{number(limit)}, not the norm",
            "This matches `clip_grad_value_`.",
            at,
        )
    else:
        sheet.inapplicable("optim.clip", "gradients are clipped by value, not by norm")
