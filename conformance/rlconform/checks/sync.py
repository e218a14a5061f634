"""The sync clauses: how target networks start and follow."""

from __future__ import annotations

import numpy as np

from rlconform.checks.learning import outlasts_any_period
from rlconform.checks.reading.off_policy import OffPolicy, is_critic
from rlconform.checks.reading.target_networks import Gap, Pair, pair_up, scaling_drift
from rlconform.checks.sheet import Sheet, close, matching, number
from rlconform.checks.target import policy_calls
from rlconform.evidence.graph import Call

_SMALLEST_TAU = 1e-4  # a tenth of the DDPG paper's, the smallest in use


def check(reading: OffPolicy, delay: float | None, sheet: Sheet) -> None:
    if not reading.run.recording.optimiser_steps:
        sheet.unchecked("sync", "no torch optimiser was stepped")
        return
    pairs, unpaired = _pairs(reading)
    if not pairs:
        sheet.unchecked("sync", "no target network with an online counterpart was seen in the target")
        return
    if unpaired and not sheet.broken("critic.all-trained"):
        sheet.unchecked("sync", "one of the target networks has no trained network of its shape to follow")
    for pair in pairs:
        _start(pair, sheet)
    if sheet.broken("sync.separate"):
        sheet.unchecked("sync", "cannot be judged while sync.separate fails")
        return
    for pair in pairs:
        moves = _polyak(reading, pair, sheet)
        if moves:
            _period(reading, pair, moves, delay, sheet)
            _statistics(pair, moves, sheet)
        else:
            sheet.unchecked("sync.period sync.buffers", f"no update of the target {pair.role} was seen")


def _pairs(reading: OffPolicy) -> tuple[list[Pair], list[Call]]:
    """Each target network with its online one, and the targets that have none."""
    run = reading.run
    targets = [call for call in reading.bootstrap_calls if not set(call.weights) <= reading.critic_weights]
    trained = [*reading.critics, *(update.predictions[0] for update in reading.value_updates[:1])]
    pairs = pair_up(run, "critic", targets, trained)
    valuations = (one for u in reading.critic_updates if u.bootstrap for one in u.bootstrap.by_action)
    passes = {call.network: call for valuation in valuations for call in policy_calls(valuation)}
    online = reading.actor_weights | reading.critic_weights  # under CQL's soft maximum, Q looks like logits
    choosers = [call for call in passes.values() if not set(call.weights) <= online]
    actors = {
        call.network: call
        for call in run.calls
        if set(call.weights) <= reading.actor_weights and not is_critic(run, call)
    }
    pairs += pair_up(run, "actor", choosers, list(actors.values()))
    paired = [pair.target for pair in pairs]
    return pairs, [call for call in (*targets, *choosers) if call not in paired]


def _written_at(pair: Pair) -> str:
    places = (
        weight.written_at for weight in (*pair.target.weights, *pair.online.weights) if weight.written_at
    )
    return next((place.sentence("Target updated") for place in places), "")


def _used_at(pair: Pair) -> str:
    return f"Target {pair.role} used at {pair.target.head.line}." if pair.target.head.line else ""


def _start(pair: Pair, sheet: Sheet) -> None:
    at = _used_at(pair)
    if pair.shared:
        message = (
            f"{len(pair.shared)} of the target {pair.role}'s {len(pair.matched())} "
            f"weight tensors are the online {pair.role}'s own memory"
        )
        sheet.failed(
            "sync.separate",
            message,
            "This matches a shared module, or assigning `.data` in place of copying it.",
            at,
        )
    else:
        sheet.passed("sync.separate", "no target shares memory with an online network")
    if pair.initial_difference > 1e-6:
        message = (
            f"before training, the target {pair.role}'s weights differ from the online "
            f"ones by up to {number(pair.initial_difference)}"
        )
        anew = not any(
            np.array_equal(target.first_value, online.first_value)
            for target, online in pair.matched()
            if target.tensor.ndim > 1
        )
        diagnosis = matching({"building the target anew and never copying the weights": anew})
        sheet.failed("sync.initial", message, diagnosis, at)
    else:
        sheet.passed("sync.initial", "every target starts as a copy of its online network")


def _polyak(reading: OffPolicy, pair: Pair, sheet: Sheet) -> list[Gap]:
    """Returns the gaps in which the target was updated."""
    told, gaps, at = reading.run.told, pair.weight_gaps, _written_at(pair)
    moves = [gap for gap in gaps if gap.moved]
    dragged = [gap.reversed() for gap in gaps if np.abs(gap.new_online - gap.online).max() > 1e-7]
    if (
        len(dragged) > 1
        and not moves
        and all(gap.rate > 0 and gap.follows(gap.rate).all() for gap in dragged[-2:])
    ):
        sheet.failed(
            "sync.polyak",
            f"the online {pair.role} is pulled towards its target, which stays put",
            "This matches swapping source and destination.",
            at,
        )
        return []
    run = reading.run
    online_steps = run.steps_moving(pair.online.weights)
    if not moves:
        updates, period = len(online_steps), told.get("target_period", 1) * told.get("policy_delay", 1)
        if updates and (updates > 2 * period if told else outlasts_any_period(run)):
            message = f"the target {pair.role} never moved in {updates} steps of the online one"
            sheet.failed("sync.polyak", message, at=_used_at(pair))
        sheet.unchecked("sync.polyak", f"the target {pair.role} did not move in the {updates} updates seen")
        return []
    if all(gap.follows(0).all() for gap in moves):
        if not all(gap.follows(_SMALLEST_TAU).all() for gap in gaps):
            message = f"the target {pair.role} is rewritten, and changes only by rounding"
            sheet.failed("sync.polyak", message, "This matches blending the target with itself.", at)
        sheet.unchecked("sync.polyak", f"the online {pair.role} changed too little to show its target's rate")
        return []
    idle = sum(step.time > moves[-1].time for step in online_steps)
    if idle > 1 and outlasts_any_period(run, since=moves[-1].time):
        message = f"the target {pair.role} moved at first, and then not in {idle} steps of the online one"
        diagnosis = matching({"a `zip` or generator that is used up": len(moves) == 1})
        sheet.failed("sync.polyak", message, diagnosis, at)
        return []
    # The further the online network is, the less rounding blurs τ.
    tau = float(np.median([gap.rate for gap in moves[len(moves) // 2 :]]))
    sheet.measured("tau" if pair.role == "critic" else "actor_tau", round(tau, 6))
    wanted, periods = told.get("tau"), _periods(reading, moves)
    wrong = [
        gap for gap in moves if not gap.follows(tau).all() and not (wanted is None and _repeats(gap, tau))
    ]
    if wrong:
        worst = min(wrong, key=lambda gap: gap.follows(tau).mean())
        diagnosis = matching({"updating only some of the parameters": worst.is_partial})
        message = (
            f"in {len(wrong)} of {len(moves)} updates, the target {pair.role} "
            "does not move to (1 − τ)θ′ + τθ for any one τ"
        )
        sheet.failed("sync.polyak", message, diagnosis, at)
    elif wanted is not None and not close(tau, wanted, 5e-3):
        guesses = {
            1 - wanted: "swapping τ and 1 − τ",
            1.0: "a hard copy",
            1 - (1 - wanted) ** 2: "updating twice",
        }
        diagnosis = matching({name: close(tau, value) for value, name in guesses.items()})
        sheet.failed(
            "sync.polyak",
            f"τ was set to {wanted}, and the target {pair.role} moves by {number(tau)}",
            diagnosis,
            at,
        )
    elif wanted is None and (0.5 < tau < 1 - 1e-5 or not 0 < tau <= 1 + 1e-5):
        diagnosis = "This matches swapping τ and 1 − τ." if 0.5 < tau < 1 else ""
        sheet.failed(
            "sync.polyak",
            f"each update moves the target {pair.role} {number(tau)} of the way to the online one",
            diagnosis,
            at,
        )
    elif not told and tau > 0.5 and periods.max(initial=0) in (1, 2) and not _skipped_every(periods):
        sheet.failed(
            "sync.polyak",
            f"the target {pair.role} is overwritten at every update, so it never lags",
            at=at,
            advisory=True,
        )
    else:
        sheet.passed("sync.polyak", f"every target weight follows θ′ ← (1 − τ)θ′ + τθ with τ = {number(tau)}")
    return moves


def _repeats(gap: Gap, tau: float) -> bool:
    """A script may update its targets on steps without training, so several updates fall into one gap."""
    return 0 < gap.rate <= 1 and bool(gap.follows(gap.rate).all()) and 0 < tau < 1


def _periods(reading: OffPolicy, moves: list[Gap]) -> np.ndarray:
    critic_steps = [step.time for step in reading.run.steps_moving(reading.critics[0].weights)]
    return np.diff(np.searchsorted(critic_steps, [gap.time for gap in moves], side="right"))


def _skipped_every(periods: np.ndarray) -> int:
    """n, if the update is made at all steps but each nth; otherwise 0."""
    spacings = set(np.diff(np.flatnonzero(periods == 2)).tolist())
    regular = periods.max() == 2 and periods.min() == 1 and len(spacings) == 1
    return spacings.pop() + 1 if regular else 0


def _period(reading: OffPolicy, pair: Pair, moves: list[Gap], delay: float | None, sheet: Sheet) -> None:
    told, periods = reading.run.told, _periods(reading, moves)
    if not len(periods):
        sheet.unchecked("sync.period", f"only one update of the target {pair.role} was seen")
        return
    low, high = int(periods.min()), int(periods.max())
    seen = str(low) if low == high else f"{low} to {high}"
    if pair.role == "critic":
        sheet.measured("target_period", low if low == high else seen)
    wanted = told.get("target_period", 1)
    if sheet.algorithm == "td3":
        allowed = {wanted * told.get("policy_delay", round(delay or 1))}
        allowed |= {wanted * round(delay)} if delay and sheet.broken("actor.delay") else set()
    else:
        allowed = {wanted}
    expects = "target_period" in told or (sheet.algorithm == "td3" and "policy_delay" in told)
    idle = sum(step.time > moves[-1].time for step in reading.run.steps_moving(reading.critics[0].weights))
    if expects and not set(periods.tolist()) <= allowed:
        diagnosis = (
            "This matches a counter that restarts with each round, or that counts samples."
            if high == 1 < wanted
            else ""
        )
        message = (
            f"the target {pair.role} should be updated every {max(allowed)} "
            f"gradient steps, and is every {seen}"
        )
        sheet.failed("sync.period", message, diagnosis, _written_at(pair))
    elif expects and idle > 2 * max(allowed):
        message = f"the target {pair.role} moved at first, and then not in {idle} gradient steps"
        sheet.failed("sync.period", message, at=_written_at(pair))
    elif not told and (skipped := _skipped_every(periods)) and moves[-1].rate > 0.5:
        message = f"the target {pair.role} is overwritten at every gradient step but one in {skipped}"
        diagnosis = "This matches `if step % period:` without its `== 0`."
        sheet.failed("sync.period", message, diagnosis, _written_at(pair))
    elif not told and sheet.algorithm == "td3" and delay and periods.mean() < delay - 0.5:
        message = (
            f"the target {pair.role} is updated every {seen} gradient step{'s' * (high > 1)}, and the "
            f"actor every {number(delay)}; TD3 delays both"
        )
        diagnosis = "This matches a target update outside the delayed block."
        sheet.failed("sync.period", message, diagnosis, _written_at(pair), advisory=True)
    else:
        sheet.passed("sync.period", f"targets are updated every {seen} gradient step{'s' * (high > 1)}")


def _input_statistics(pair: Pair, sheet: Sheet) -> None:
    """Statistics that are kept by hand show only in how each network's observations are standardised."""
    online, target = (scaling_drift(pair.run, call) for call in (pair.online, pair.target))
    if online is None or target is None or online < 1e-3:
        sheet.inapplicable("sync.buffers", "the networks have no normalisation statistics")
    elif target < 1e-3 * online:
        sheet.failed(
            "sync.buffers",
            f"the online {pair.role} standardises observations anew as it learns, and its target never does",
            "This matches updating `parameters()` and forgetting `buffers()`.",
            _written_at(pair),
        )
    else:
        sheet.passed(
            "sync.buffers", "the targets' observations are standardised anew, as the online ones are"
        )


def _statistics(pair: Pair, moves: list[Gap], sheet: Sheet) -> None:
    statistics = pair.matched(statistics=True)
    if not statistics:
        _input_statistics(pair, sheet)
        return
    if pair.target.batch_statistics:
        sheet.inapplicable(
            "sync.buffers", "the target runs in training mode, so its running statistics are never used"
        )
        return
    times = {gap.time for gap in moves}
    gaps = [
        gap for gap in pair.gaps(statistics) if gap.time in times and not np.allclose(gap.online, gap.target)
    ]
    if not gaps:
        sheet.unchecked("sync.buffers", "the online network's statistics never changed")
    elif not any(gap.moved for gap in gaps):
        message = f"the target {pair.role}'s running mean and variance never moved in {len(gaps)} updates"
        sheet.failed(
            "sync.buffers",
            message,
            "This matches updating `parameters()` and forgetting `buffers()`.",
            _written_at(pair),
        )
    elif all(any(gap.moved for gap in pair.gaps([one])) for one in statistics) and gaps[0].rate > 0:
        sheet.passed("sync.buffers", "the targets' normalisation statistics follow the online ones")
    else:
        sheet.failed(
            "sync.buffers",
            f"only some of the target {pair.role}'s statistics follow the online ones",
            at=_written_at(pair),
        )
