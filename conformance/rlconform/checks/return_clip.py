"""target.clip: the limits that targets are held within."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.run import Run
from rlconform.checks.reading.target_rows import Rows
from rlconform.checks.sheet import Sheet, example, number


def check_clip(run: Run, rows: Rows, sheet: Sheet, at: str) -> None:
    known = rows.ordinary | rows.terminated | rows.truncated
    seen, free = rows.target[known], (rows.reward + rows.bootstrap)[rows.ordinary]
    tolerance = rows.tolerance.max()
    held = rows.target[rows.ordinary]
    limit = run.told.get("clip_return") or np.inf
    wanted = (-limit, 0.0 if run.told.get("clip_pos_returns") else limit)

    def limit_at(edge: float, side: int, told: float) -> float:
        stopped = (np.abs(held - edge) < 1e-7) & (side * (free - edge) > tolerance)
        # One row at the edge may be any fault; it takes two different ones, or a limit that was asked for.
        is_limit = abs(edge - told) < 1e-6 or len(np.unique(rows.steps[rows.ordinary][stopped])) > 1
        return edge if is_limit else side * np.inf

    low, high = rows.limits = limit_at(seen.min(), -1, wanted[0]), limit_at(seen.max(), 1, wanted[1])
    clipped, told = np.isfinite(rows.limits).any(), np.isfinite(wanted).any()
    span = f"[{number(low)}, {number(high)}]"
    if clipped:
        sheet.measured("target_clip", span)
    if told:
        expected = free.clip(*wanted)
        wrong = np.abs(held - expected) > tolerance
        if (expected == free).all() and not clipped:
            sheet.unchecked("target.clip", "no target reached the configured limit")
        elif not np.allclose(expected, free.clip(low, high), atol=tolerance) and wrong.any():
            message = (
                f"targets should lie in [{number(wanted[0])}, "
                f"{number(wanted[1])}]; {example(wrong, expected, held)}"
            )
            sheet.failed("target.clip", message, "" if clipped else "This matches ignoring the option.", at)
        else:
            sheet.passed("target.clip", f"{int((expected != free).sum())} targets were clipped to {span}")
    elif clipped and (run.told or sheet.algorithm not in ("ddpg", "td3")):
        clause = "target.clip" if sheet.algorithm in ("ddpg", "td3") else "target.bellman"
        sheet.failed(clause, f"targets are clipped to {span}, which nothing asked for", at=at)
    elif clipped:
        sheet.passed("target.clip", f"targets are clipped to {span}")
    else:
        sheet.inapplicable("target.clip", "no return clipping was configured or seen")
