"""optim.clip: the size at which each step applies its gradient."""

from collections import defaultdict

import numpy as np

from rlconform.checks.compare import number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, inapplicable, measured, passed, unchecked
from rlconform.evidence.recording import Backward
from rlconform.evidence.weights import Weight
from rlconform.facts import Facts, NotSeen
from rlconform.facts.run import RecordedRun
from rlconform.facts.steps import Applied
from rlconform.facts.tolerances import ROUGH_SETTING, SETTING, STORED, close
from rlconform.findings import Finding, Location

NOT_APPLIED = "no optimiser step applied the gradient of a `backward` call"
_MEASURING_ONLY = 1e3  # a limit this high is a common way to log the norm
_SHRUNK = 1e-2  # a loss scale is far greater than any number of processes or accumulated batches
_LATEST_CALLS = 2000  # which hold every network


def by_backward(facts: Facts) -> dict[Backward, list[Applied]]:
    groups = defaultdict(list)
    for one in facts.applied:
        groups[one.sources[-1]].append(one)
    return groups


def factors_of(backward: Backward, group: list[Applied]) -> dict[Weight, float] | None:
    """What each gradient was multiplied by between the backward pass and the step, if that is all."""
    factors = {}
    for one in group:
        made, used = backward.accumulated[one.weight].after, one.step.gradients[one.weight]
        factors[one.weight] = float(used @ made / (made @ made or 1))
        if np.abs(used - factors[one.weight] * made).max() > STORED * np.abs(used).max():
            return None
    return factors


def value_clip(backward: Backward, group: list[Applied]) -> float | None:
    pairs = [(backward.accumulated[one.weight].after, one.step.gradients[one.weight]) for one in group]
    limit = max(np.abs(used).max() for _, used in pairs)
    return limit if all(np.allclose(made.clip(-limit, limit), used) for made, used in pairs) else None


@check("optim.clip")
def clip(facts: Facts) -> Notes:
    if not facts.applied:
        raise NotSeen(NOT_APPLIED)
    yield from _idle_calls(facts)
    yield from _shrunk_after_clipping(facts)
    requested, altered = facts.options.get("max_grad_norm"), False
    networks = {
        frozenset(w for w in call.weights if not w.statistic) for call in facts.run.calls[-_LATEST_CALLS:]
    }
    limits: list[
        tuple[float, float]
    ] = []  # the norm that each rescaled gradient was left with, and the factor
    for backward, group in by_backward(facts).items():
        at = group[0].step.place.located("Stepped")
        if (factors := factors_of(backward, group)) is None:
            altered = True
            yield _altered(value_clip(backward, group), requested, at)
        else:
            yield from _rescaled(backward, factors, networks, requested, limits, at)
    if limits or not altered:
        yield from _conclusion(facts.run, limits)


def _idle_calls(facts: Facts) -> Notes:
    """A line that asks for clipping must, at least once, lie between a gradient and its step."""
    spans, by_line = defaultdict(list), defaultdict(list)
    for one in facts.applied:
        spans[one.weight].append((one.sources[-1].time, one.step.time))
    for call in facts.run.recording.clips:
        if call.limit < _MEASURING_ONLY and call.time < facts.applied[-1].step.time:
            by_line[call.place].append(call)
    for place, calls in by_line.items():
        what, at = f"clipping to a norm of {number(calls[0].limit)}", place.located("Clipped")
        if sum(not call.weights for call in calls) > 1:
            yield failed(f"{what} is given no weights", "an exhausted `parameters()` generator", at)
        elif len(calls) > 1 and not any(
            a < call.time < b for call in calls for w in call.weights for a, b in spans[w]
        ):
            yield failed(
                f"{what} reaches no gradient that is applied",
                "clipping before `backward()`, after `step()`, or another network",
                at,
            )


def _shrunk_after_clipping(facts: Facts) -> Notes:
    """A clip that was at work leaves the norm at its limit, and so must the step find it."""
    for backward, group in by_backward(facts).items():
        for call in facts.run.recording.clips:
            own = [
                one
                for one in group
                if one.weight in call.weights and backward.time < call.time < one.step.time
            ]
            factors = factors_of(backward, own) if own and call.limit < call.norm < np.inf else None
            if factors and (shrunk := max(factors.values()) * call.norm / call.limit) < _SHRUNK:
                made = np.linalg.norm(
                    [added.norm for w, added in backward.accumulated.items() if w in call.weights]
                )
                if close(float(made), call.norm, ROUGH_SETTING):
                    message = (
                        f"gradients are clipped to {number(call.limit)}, then divided by {number(1 / shrunk)}"
                    )
                    yield failed(
                        message, "clipping before a GradScaler's `unscale_`", call.place.located("Clipped")
                    )
                    return


def _altered(limit: float | None, requested: float | None, at: Location) -> Finding:
    if limit is None:
        return unchecked("gradients are changed in another way than by clipping")
    if requested:
        return failed(f"each element is clipped to ±{number(limit)}, not the norm", "`clip_grad_value_`", at)
    return inapplicable("gradients are clipped by value, not by norm")


def _rescaled(
    backward: Backward,
    factors: dict[Weight, float],
    networks: set[frozenset[Weight]],
    requested: float | None,
    limits: list[tuple[float, float]],
    at: Location,
) -> Notes:
    groups: list[tuple[float, set[Weight]]] = []
    for weight, factor in sorted(factors.items(), key=lambda pair: pair[1]):
        if not groups or abs(factor - groups[-1][0]) > STORED * factor:
            groups.append((factor, set()))
        groups[-1][1].add(weight)

    if len(groups) == 1:  # an embedding's gradient is sparse, and its sample may show none of it
        groups[0][1].update(w for w, added in backward.accumulated.items() if not added.after.any())

    def norm(weights: set[Weight]) -> float:
        return float(np.linalg.norm([backward.accumulated[weight].norm for weight in weights]))

    limited = f"the gradient norm was limited to {requested}, and a step"
    for factor, weights in groups:
        if close(factor, 1, STORED):
            # Each network may have been clipped by itself; a lone temperature usually is not at all.
            if requested and (largest := max(norm(weights & network) for network in networks)) > requested * (
                1 + SETTING
            ):
                yield failed(
                    f"{limited} applied one of {number(largest)}",
                    "clipping before `backward()`, after `step()`, or not at all",
                    at,
                )
        elif any(0 < len(network & weights) < len(network & set(factors)) for network in networks):
            cut = {weight: each for weight, each in factors.items() if each and not close(each, 1, STORED)}
            norms = [each * norm({weight}) for weight, each in cut.items()] or [0]
            alike = close(min(norms), max(norms), 2 * SETTING) or close(
                min(cut.values()), max(cut.values()) ** 2
            )
            fault = {"clipping each tensor alone, or listing shared ones twice": alike}
            yield failed("the tensors of one network are rescaled by different factors", fault, at)
        else:
            limits.append((factor * norm(weights), factor))
            if requested and not close(limits[-1][0], requested, 2 * SETTING):
                yield failed(f"{limited}'s was cut to {number(limits[-1][0])}", at=at)


def _conclusion(run: RecordedRun, limits: list[tuple[float, float]]) -> Notes:
    requested, norms, factors = (
        run.options.get("max_grad_norm"),
        [n for n, _ in limits],
        [f for _, f in limits],
    )
    if not limits and (requested or any(call.limit < _MEASURING_ONLY for call in run.recording.clips)):
        yield unchecked("no gradient exceeded the limit")
    elif not limits:
        yield inapplicable("no gradient was clipped, and no limit is known")
    elif close(min(factors), max(factors), STORED) and len(limits) > 1 and not requested:
        yield inapplicable("gradients are rescaled by a constant, not clipped")
    elif "max_grad_norm" in run.options and requested is None:
        yield failed(f"no limit was set, and gradients are cut to a norm of {number(norms[0])}")
    else:
        yield measured("max_grad_norm", float(f"{np.median(norms):.4g}"))
        yield passed(
            f"{len(limits)} gradients were rescaled to a norm of "
            f"{' to '.join(dict.fromkeys(f'{pick(norms):.3g}' for pick in (min, max)))}"
        )
