"""Runs trials in this process. Whatever a subject raises becomes a verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from rlconform.crashes import declined, locate_exception, raise_if_own
from rlconform.errors import describe_exception
from rlconform.findings import Finding, Judgement, Location, Outcome
from rlconform.own_errors import OwnError
from rlconform.spec import clauses_for
from rlconform.subject import Adapter, Unsupported

if TYPE_CHECKING:
    from rlconform.trials import Trial


def trials_for(algorithm: str, clauses: Iterable[str] | None = None) -> list[Trial]:
    """The trials of an algorithm; with `clauses`, only those that answer for one of them."""
    from rlconform.trials import TRIALS

    trials = [trial for trial in TRIALS if algorithm in trial.algorithms]
    if clauses is None:
        return trials
    wanted = set(clauses)
    return [trial for trial in trials if wanted.intersection(answerable(trial, algorithm))]


def answerable(trial: Trial, algorithm: str) -> list[str]:
    return [clause.id for clause in clauses_for(algorithm) if {clause.id, clause.family} & set(trial.clauses)]


def judge_adapter(
    adapter: type[Adapter], algorithm: str, seed: int = 0, trials: Sequence[Trial] | None = None
) -> Judgement:
    """Run `trials`, by default all of the algorithm's, with no time limit."""
    chosen = (
        trials_for(algorithm) if trials is None else [each for each in trials if algorithm in each.algorithms]
    )
    return merge(algorithm, [run_trial(trial, adapter, algorithm, seed) for trial in chosen])


def run_trial(trial: Trial, adapter: type[Adapter], algorithm: str, seed: int) -> Judgement:
    clauses = answerable(trial, algorithm)
    try:
        with _one_thread():
            judgement = trial.run(adapter, algorithm, seed)
    except Unsupported as gap:
        return Judgement(algorithm, [declined(clause, gap) for clause in clauses])
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return _crashed(algorithm, clauses, error)
    return replace(judgement, findings=list(map(_held_to_the_spec, judgement.findings)))


def _held_to_the_spec(finding: Finding) -> Finding:
    """Here the algorithm is declared, not inferred, so what the spec does not reproduce is a failure."""
    verdict = "fail" if finding.verdict == "unexplained" else finding.verdict
    return replace(finding, verdict=verdict, behind=tuple(map(_held_to_the_spec, finding.behind)))


def _crashed(algorithm: str, clauses: list[str], error: BaseException) -> Judgement:
    try:
        raise_if_own(error)
    except OwnError as own:
        cause = describe_exception(own.__cause__) if own.__cause__ else ""
        return Judgement(algorithm, [Finding(clause, "error", str(own), cause) for clause in clauses])
    return blanket(algorithm, clauses, "error", describe_exception(error), locate_exception(error))


def blanket(
    algorithm: str, clauses: Iterable[str], verdict: Outcome, message: str, location: str = ""
) -> Judgement:
    """One verdict on all the clauses of a trial that could not judge them."""
    return Judgement(
        algorithm, [Finding(clause, verdict, message, location=Location(location)) for clause in clauses]
    )


def merge(algorithm: str, judgements: Iterable[Judgement]) -> Judgement:
    """All the findings. Of measurements the first stands: later trials vary the options on purpose."""
    merged = Judgement(algorithm)
    for judgement in judgements:
        merged.findings += judgement.findings
        merged.summary = merged.summary or judgement.summary
        merged.cut_short = merged.cut_short or judgement.cut_short
        for name, value in judgement.fingerprint.items():
            merged.fingerprint.setdefault(name, value)
        for name, variant in judgement.dialect.items():
            merged.dialect.setdefault(name, variant)
    return merged


@contextmanager
def _one_thread() -> Iterator[None]:
    """Tiny networks run fastest on one thread, and give the same numbers on any machine's core count."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
