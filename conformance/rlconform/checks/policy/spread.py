"""policy.std-range: what becomes of the standard deviation when the network's output runs away."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rlconform.checks.compare import number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, dialect, failed, passed, unchecked
from rlconform.checks.policy.density import NOT_GAUSSIAN, UNSEEN, logged_policy
from rlconform.evidence.source import located
from rlconform.facts import Facts, NotApplicable, NotSeen
from rlconform.facts.density import draw_of
from rlconform.facts.policy_pass import PolicyPass
from rlconform.facts.scoring import UNREAD
from rlconform.findings import Location

_FAR = 60.0
_LINEAR = 0.1  # so far out a softplus is a straight line, to within its offset
_LOG_RANGE = (-30.0, 10.0)  # well beyond any range in use; an unbounded exp reaches ±60
_USUAL_CEILING = 5.01  # of log σ; far past where tanh leaves a policy nothing but its two bounds
_LOWEST_CEILING = -3.0  # of log σ; beneath it no policy can reach the usual entropy of −1 for each dimension


@check("policy.std-range", unseen=UNSEEN)
def std_range(facts: Facts) -> Notes:
    if facts.has("rollouts") or facts.has("likelihood"):
        yield from _of_sampler(facts)
        return
    for policy, _, _ in facts.sampled_actions:
        if policy.drawn is None:
            yield unchecked(NOT_GAUSSIAN)
        else:
            learned = any(not mask.all() for mask in policy.sets_mean.values())
            yield from _range(
                facts, _deviations(policy), learned, located("Action sampled", policy.noises[0].line)
            )


def _of_sampler(facts: Facts) -> Notes:
    if facts.has("action-values"):
        logged_policy(facts)
    if not (sampler := facts.sampler):
        raise NotSeen(UNREAD)
    kinds = {part.kind if part.continuous else "discrete" for part in sampler.parts}
    yield dialect("policy-family", min(kinds) if len(kinds) == 1 else "hybrid")
    if "gaussian" not in kinds:
        raise NotApplicable("the policy is not Gaussian")
    learned = not np.allclose(sampler.deviations(0), sampler.deviations(-1))
    yield from _range(
        facts, sampler.deviations, learned, located("Action sampled", sampler.parts[0].draw.line)
    )


def _deviations(policy: PolicyPass) -> Callable[[float], np.ndarray]:
    def std(output: float) -> np.ndarray:
        return np.asarray(
            draw_of(policy, policy.shaped(np.zeros, partial(np.full, fill_value=output))).std[0]
        )

    subtracted = (std(-1.0) < 0).all() and (std(1.0) < 0).all()  # which is as good as adding the draw
    return lambda output: -std(output) if subtracted else std(output)


def _range(facts: Facts, std: Callable[[float], np.ndarray], learned: bool, at: Location) -> Notes:
    """`std` maps a value of the outputs that set them to deviations. Only a temperature needs a range."""
    lowest, low, middle, high, highest = (std(output) for output in (-_FAR, -0.5, 0.0, 0.5, _FAR))
    if not learned:
        fine = (middle > 0).all() and np.isfinite(middle).all()
        yield (
            passed(f"σ does not depend on the observation, and is {number(middle.mean())}")
            if fine
            else failed(f"σ is {number(middle.min())}", at=at)
        )
        return
    seen = f"for outputs of ±{_FAR:.0f}, σ runs from {number(lowest.min())} to {number(highest.max())}"
    softplus, exponential = (
        np.allclose(highest / std(_FAR / 2), 2, rtol=_LINEAR),
        np.allclose(high / low, np.exp(1)),
    )
    if (lowest < 0).any():
        yield failed(seen, "using the log-std as the deviation itself", at)
    elif np.allclose(lowest, highest):
        yield failed(
            f"σ is {number(middle.mean())} whatever the network's output",
            "a clamp with its bounds swapped",
            at,
        )
    elif highest.max() > np.exp(_LOG_RANGE[1]) or (lowest.min() < np.exp(_LOG_RANGE[0]) and not softplus):
        if not facts.has("temperature"):
            raise NotApplicable("σ is unbounded, and this algorithm sets it no range")
        runs_on = any(np.abs(np.log(std(far) / std(far / 2))).max() > _FAR / 4 for far in (-_FAR, _FAR))
        yield failed(seen, {"an unbounded log-std": runs_on}, at)
    else:
        if facts.has("temperature") and highest.max() > np.exp(_USUAL_CEILING) and not softplus:
            fault = {"a rescaling that overshoots its upper bound": not exponential}
            yield failed(f"{seen}; the usual ceiling is e² = 7.4", fault, at, advisory=True)
        if facts.has("temperature") and max(highest.max(), lowest.max()) < np.exp(_LOWEST_CEILING):
            yield failed(f"{seen}, too little to explore with", at=at, advisory=True)
        yield dialect(
            "log-std",
            "softplus"
            if softplus
            else "clamped"
            if exponential or np.array_equal(std(5.0), highest)
            else "tanh-rescaled",
        )
        yield passed(seen)
