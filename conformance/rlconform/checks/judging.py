"""Recognises the algorithm in a recording and hands it to that algorithm's checks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rlconform.checks import crr, off_policy, on_policy, smoothing, stalled
from rlconform.checks.divergence import Divergence, culprit, first_divergence
from rlconform.checks.reading.off_policy import OffPolicy, is_critic
from rlconform.checks.reading.on_policy import Round, rounds_of
from rlconform.checks.reading.run import Run, loss_calls
from rlconform.checks.reading.weighted_cloning import clonings
from rlconform.checks.sheet import Sheet
from rlconform.evidence import Recording
from rlconform.findings import Finding, Judgement

# These can fail because something is never done.
_OF_WHOLE_UPDATES = (
    "sync.",
    "actor.objective",
    "actor.delay",
    "critic.all-trained",
    "temperature.loss",
    "ppo.value",
    "ppo.minibatch",
)


def judge(
    recording: Recording,
    algorithm: str | None = None,
    told: Mapping[str, Any] | None = None,
    *,
    interrupted: bool = False,
) -> Judgement:
    """Judge a run as `algorithm`, or as whichever one it is seen to be.

    `told` holds the options that the subject was given; any other is measured and reported.
    An `interrupted` run may have stopped halfway through an update.
    """
    with np.errstate(all="ignore"), torch.inference_mode(False):
        if divergence := first_divergence(recording):
            return _judged_until(divergence, recording, algorithm, told or {})
        if interrupted:
            return _judged_in_part(recording, algorithm, told or {})
        return _judged(Run(recording, told or {}), algorithm)


def _judged_in_part(recording: Recording, algorithm: str | None, told: Mapping[str, Any]) -> Judgement:
    """Leave out the training since the last step or, if that is all, excuse what it had yet to do."""
    stepped = recording.log.entries[-1].time if recording.log.entries else -1
    if recording.backwards and recording.backwards[0].time < stepped:
        return _judged(Run(recording.before(stepped + 1), told), algorithm)
    optimised = recording.optimiser_steps[-1].time if recording.optimiser_steps else -1
    judgement = _judged(Run(recording.before(max(stepped, optimised) + 1), told), algorithm)
    judgement.findings = [
        Finding(finding.clause, "unchecked", "the run ended within its first round of training")
        if finding.verdict != "error" and finding.clause.startswith(_OF_WHOLE_UPDATES)
        else finding
        for finding in judgement.findings
    ]
    return judgement


def _judged_until(
    divergence: Divergence, recording: Recording, algorithm: str | None, told: Mapping[str, Any]
) -> Judgement:
    """The verdicts on what came before a divergence, and on the formulas that led to it."""
    judgement = _judged_in_part(recording.before(divergence.time), algorithm, told)
    last = Run(recording.before(divergence.time + 1), told)
    if cause := culprit(last, judgement.algorithm or algorithm):
        judgement.algorithm = cause.algorithm
        judgement.findings += cause.findings
    judgement.cut_short = divergence.account
    judgement.summary = f"Training diverged: {divergence.account}."
    return judgement


def _judged(run: Run, algorithm: str | None) -> Judgement:
    if obstacle := _obstacle(run):
        return Judgement(None, summary=f"{obstacle} {run.recording.progress()}")
    rounds = [] if run.recording.log.offline or algorithm not in (None, "ppo") else rounds_of(run)
    if rounds and (algorithm or _is_ppo(rounds)):
        sheet = Sheet("ppo")
        on_policy.check(rounds, sheet)
        return sheet.judgement()
    reading = OffPolicy(run)
    seen = _off_policy_algorithm(reading, algorithm) if algorithm != "ppo" else None
    if seen is None and algorithm in (None, "ppo") and (unused := stalled.unused_ratio(run)):
        sheet = Sheet("ppo")
        stalled.check(*unused, sheet)
        return sheet.judgement()
    if seen is None:
        return Judgement(None, summary=f"{_description(reading, algorithm)} {run.recording.progress()}")
    sheet = Sheet(seen)
    if seen == "crr":
        crr.check(reading, clonings(reading), sheet)
    else:
        off_policy.check(reading, sheet)
    return sheet.judgement()


def _obstacle(run: Run) -> str:
    backwards = run.recording.backwards
    if not run.experience.obs.size:
        return "No environment was stepped and no data was given."
    if not backwards:
        return "No loss was differentiated by torch in the thread that was watched."
    if not any(run.rows(call) for backward in backwards[:12] for call in loss_calls(backward)):
        return "No loss came from linear layers that were given this environment's observations."
    return ""


def _is_ppo(rounds: list[Round]) -> bool:
    first = rounds[0].minibatches[0]
    weighs_by_ratio = first.clamped or np.allclose(first.ratio, 1, atol=1e-4)
    return weighs_by_ratio and not any(is_critic(first.run, call) for call in loss_calls(first.backward))


def _off_policy_algorithm(reading: OffPolicy, meant: str | None) -> str | None:
    run = reading.run
    if not reading.critic_updates:
        return None
    ascends = any(call.jacobians for update in reading.actor_updates for call in update.valuation.calls)
    if meant == "crr" or (meant is None and run.recording.log.offline and not ascends):
        return (
            "crr"
            if meant or any(cloning.critic_calls for cloning in clonings(reading)[:1] if cloning.log_prob)
            else None
        )
    if run.choices or not is_critic(run, reading.critics[0]):
        return None
    if meant:
        return meant
    policies = [
        *reading.actor_passes[:1],
        *(u.bootstrap.policy for u in reading.critic_updates[:1] if u.bootstrap),
    ]
    if not any(policies):
        return None
    soft = any(update.bootstrap and update.bootstrap.log_prob for update in reading.critic_updates[:1])
    if soft or any(policy and policy.noises and policy.learns_its_spread for policy in policies):
        return "sac"
    twins = max(reading.count(reading.critics), reading.count(reading.bootstrap_calls))
    smoothed = any(np.abs(noise).max() > 1e-5 for _, noise in smoothing.noises(reading))
    delayed = 1.5 * len(reading.actor_updates) < len(reading.critic_updates)
    return "td3" if twins > 1 or (smoothed and delayed) else "ddpg"


def _description(reading: OffPolicy, meant: str | None) -> str:
    run = reading.run
    if reading.critic_updates and run.choices:
        seen = "action values are regressed over discrete actions" + (
            ", as in DQN" if not reading.actor_weights else ", beside a policy"
        )
    elif reading.critic_updates:
        seen = "a critic is regressed, but no policy's action was seen going into it"
    elif reading.actor_passes:
        seen = "an actor ascends a critic, and no loss that is differentiated regresses that critic"
    elif meant in (None, "ppo"):
        seen = (
            "networks are trained, with no probability ratio and no critic of actions, as in A2C or REINFORCE"
        )
    else:
        seen = "networks are trained, but no critic of actions is regressed"
    return f"This is {f'not {meant.upper()}' if meant else 'none of SAC, TD3, DDPG, PPO and CRR'}: {seen}."
