"""policy.std-range: what becomes of the standard deviation when the network's output runs away."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rlconform.checks.sheet import Sheet, matching, number

_CLAUSE = "policy.std-range"
_FAR = 60.0
_LOG_RANGE = (-30.0, 10.0)  # well beyond any range in use; an unbounded exp reaches ±60
_USUAL_CEILING = 5.01  # of log σ; far past where tanh leaves a policy nothing but its two bounds
_LOWEST_CEILING = -3.0  # of log σ; beneath it no policy can reach the usual entropy of −1 for each dimension


def check_range(
    std: Callable[[float], np.ndarray], sheet: Sheet, at: str, *, from_network: bool
) -> str | None:
    """`std` gives the deviations for one value of the outputs that set them. Returns the dialect."""
    lowest, low, middle, high, highest = (std(output) for output in (-_FAR, -0.5, 0.0, 0.5, _FAR))
    if not from_network:
        if (middle > 0).all() and np.isfinite(middle).all():
            sheet.passed(
                _CLAUSE, f"σ does not depend on the observation, and is {number(float(middle.mean()))}"
            )
        else:
            sheet.failed(_CLAUSE, f"σ is {number(float(middle.min()))}", at=at)
        return None
    span = f"for outputs of ±{_FAR:.0f}, σ runs from {number(lowest.min())} to {number(highest.max())}"
    softplus = bool(np.allclose(highest / std(_FAR / 2), 2, rtol=0.1))
    if (lowest < 0).any():
        sheet.failed(_CLAUSE, span, "This matches using the log-std as the deviation itself.", at)
    elif np.allclose(lowest, highest):
        sheet.failed(
            _CLAUSE,
            f"σ is {number(float(middle.mean()))} whatever the network's output",
            "This matches a clamp with its bounds swapped.",
            at,
        )
    elif highest.max() > np.exp(_LOG_RANGE[1]) or (lowest.min() < np.exp(_LOG_RANGE[0]) and not softplus):
        if sheet.algorithm == "sac":
            runs_on = [np.abs(np.log(std(far) / std(far / 2))).max() > _FAR / 4 for far in (-_FAR, _FAR)]
            sheet.failed(_CLAUSE, span, matching({"an unbounded log-std": any(runs_on)}), at)
        sheet.inapplicable(_CLAUSE, f"σ is unbounded, and {sheet.algorithm.upper()} sets it no range")
    else:
        if sheet.algorithm == "sac" and highest.max() > np.exp(_USUAL_CEILING) and not softplus:
            diagnosis = matching(
                {"a rescaling that overshoots its upper bound": not np.allclose(high / low, np.e)}
            )
            sheet.failed(_CLAUSE, f"{span}; the usual ceiling is e² = 7.4", diagnosis, at, advisory=True)
        if sheet.algorithm == "sac" and max(highest.max(), lowest.max()) < np.exp(_LOWEST_CEILING):
            sheet.failed(_CLAUSE, f"{span}, too little to explore with", at=at, advisory=True)
        sheet.passed(_CLAUSE, span)
        return (
            "softplus"
            if softplus
            else "clamped"
            if np.allclose(high / low, np.e) or np.array_equal(std(5.0), highest)
            else "tanh-rescaled"
        )
    return None
