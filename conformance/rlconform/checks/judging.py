"""A recording in, a judgement out: which part of it can be judged, and as which algorithm."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rlconform.checks.engine import run_checks
from rlconform.checks.obstacles import obstacle, token_obstacle
from rlconform.checks.recognition import described, recognised, why_not
from rlconform.evidence import Recording
from rlconform.evidence.torch_internals import without_function_modes
from rlconform.facts import Facts
from rlconform.facts.divergence import Divergence, blank_lost_numbers, first_divergence
from rlconform.facts.dueling import join_dueling_heads
from rlconform.facts.run import RecordedRun
from rlconform.facts.terms import OtherTerm, Terms
from rlconform.facts.traits import other_terms, seen_traits
from rlconform.findings import Finding, Judgement
from rlconform.spec import ALGORITHMS, OTHER, Traits

# These can fail because something is never done.
_OF_WHOLE_UPDATES = (
    "sync.", "actor.objective", "actor.delay", "critic.all-trained", "temperature.loss",
    "ppo.value", "ppo.minibatch", "pg.objective",
)  # fmt: skip


def judge(
    recording: Recording,
    algorithm: str | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    interrupted: bool = False,
) -> Judgement:
    """Judge a run as `algorithm`, or as whatever it is seen to be.

    `options` are those that the subject was given. An `interrupted` run may have stopped within an update.
    """
    with np.errstate(all="ignore"), torch.inference_mode(False), without_function_modes():
        if recording.of_language_model:
            return _judged_by_tokens(RecordedRun(recording, options or {}), algorithm)
        join_dueling_heads(recording)
        if divergence := first_divergence(recording):
            return _judged_until(divergence, recording, algorithm, options or {})
        return (_judged_in_part if interrupted else _judged)(recording, algorithm, options or {})


def _judged(recording: Recording, meant: str | None, options: Mapping[str, Any]) -> Judgement:
    run = RecordedRun(recording, options)
    if reason := obstacle(run):
        return Judgement(None, summary=f"{reason} {recording.progress()}")
    terms = _terms(run, meant)
    seen = seen_traits(Facts(terms, frozenset()))
    if meant and ALGORITHMS[meant].at_least <= seen:
        return run_checks(Facts(terms, ALGORITHMS[meant].traits), meant)
    if meant or seen.isdisjoint({"action-values", "rollouts"}):
        return Judgement(None, summary=f"{why_not(terms, seen, meant)} {recording.progress()}")
    return _as_recognised(terms, seen, list(dict.fromkeys(other_terms(Facts(terms, seen)))))


def _judged_by_tokens(run: RecordedRun, meant: str | None) -> Judgement:
    terms = Terms(run, None)
    if reason := token_obstacle(terms.language):
        return Judgement(None, summary=reason)
    seen = terms.language.traits
    if meant and ALGORITHMS[meant].at_least <= seen:
        judgement = run_checks(Facts(terms, ALGORITHMS[meant].traits), meant)
    elif meant or seen == {"tokens"}:
        return Judgement(None, summary=why_not(terms, seen, meant))
    else:
        judgement = _as_recognised(terms, seen, [])
    return replace(judgement, cut_short="a gradient was NaN or infinite" * bool(terms.language.lost))


def _as_recognised(terms: Terms, seen: Traits, others: list[OtherTerm]) -> Judgement:
    seen |= {term.trait for term in others}
    if algorithm := recognised(seen):
        return run_checks(Facts(terms, ALGORITHMS[algorithm].traits), algorithm)
    return described(run_checks(Facts(terms, seen), OTHER), others)


def _terms(run: RecordedRun, meant: str | None) -> Terms:
    return Terms(run, "ratio" in ALGORITHMS[meant].traits if meant else None)


def _judged_in_part(recording: Recording, meant: str | None, options: Mapping[str, Any]) -> Judgement:
    """Leave out the training since the last step or, if that is all, excuse what it had yet to do."""
    stepped = recording.log.entries[-1].time if recording.log.entries else -1
    if recording.backwards and recording.backwards[0].time < stepped:
        return _judged(recording.before(stepped + 1), meant, options)
    optimised = recording.optimiser_steps[-1].time if recording.optimiser_steps else -1
    judgement = _judged(recording.before(max(stepped, optimised) + 1), meant, options)
    judgement.findings = [
        Finding(finding.clause, "unchecked", "the run ended within its first round of training")
        if finding.verdict != "error" and finding.clause.startswith(_OF_WHOLE_UPDATES)
        else finding
        for finding in judgement.findings
    ]
    return judgement


def _judged_until(
    divergence: Divergence, recording: Recording, meant: str | None, options: Mapping[str, Any]
) -> Judgement:
    """The verdicts on what came before a divergence, and on the formulas that led to it."""
    judgement = _judged_in_part(recording.before(divergence.time), meant, options)
    meant = meant if judgement.algorithm in (None, OTHER) else judgement.algorithm
    last = RecordedRun(recording.before(divergence.time + 1), options)
    if last.recording.backwards and (cause := _culprit(last, meant)):
        algorithm = judgement.algorithm if judgement.algorithm == cause.algorithm else None
        judgement = replace(
            judgement if algorithm else cause, findings=judgement.findings * bool(algorithm) + cause.findings
        )
    return replace(
        judgement, cut_short=divergence.account, summary=f"Training diverged: {divergence.account}."
    )


def _culprit(run: RecordedRun, meant: str | None) -> Judgement | None:
    """Failures in a `run` that ends with its divergence, of clauses that need none of the lost numbers."""
    terms = _terms(run, meant)
    if terms.likelihoods:
        seen, clauses = {"rollouts", "ratio" if terms.has_ratios else "likelihood"}, ["ppo.minibatch"]
    else:
        blank_lost_numbers(run.recording.backwards[-1])
        terms, seen = _terms(run, meant), {"ascent", "stochastic"}
        clauses = ["policy.squash", "policy.sum-dims", "policy.std-range", "policy.saturation"]
    for algorithm in (
        name for name, row in ALGORITHMS.items() if seen <= row.traits and meant in (None, name)
    ):
        judgement = run_checks(Facts(terms, ALGORITHMS[algorithm].traits), algorithm, clauses)
        if failures := [finding for finding in judgement.findings if finding.verdict == "fail"]:
            return Judgement(algorithm, failures, traits=judgement.traits)
    return None
