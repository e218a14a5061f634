"""A recorded run of a language model on a probe task."""

from contextlib import suppress
from typing import NoReturn

from rlconform.checks import CHECKS, judge
from rlconform.evidence import Recorder, SeenEnough
from rlconform.findings import Finding, Judgement
from rlconform.spec import algorithms_with, clauses_for
from rlconform.subject import Adapter, Config, Unsupported, options_read
from rlconform.trials.trial import Trial

_ROUNDS = 24  # more than the recorder needs; it ends the run itself


def _no_environment() -> NoReturn:
    raise Unsupported("a language model has no environment; its prompts are in `config.task`")


def _trained(adapter: type[Adapter], algorithm: str, seed: int) -> Judgement:
    with Recorder(seed=seed) as recorder, suppress(SeenEnough):
        # No value is a default, so an option that is ignored shows.
        config = Config(
            algorithm=algorithm,
            seed=seed,
            task=recorder.task(),
            temperature=0.8,
            group_size=5,
            clip_range=0.17,
            epochs=2,
            kl_coef=0.13,
        )
        adapter(_no_environment, config).learn(_ROUNDS)
    if recorder.guard.failure:
        raise recorder.guard.failure
    judgement = judge(recorder.recording, algorithm, options_read(config))
    if judgement.algorithm:
        return judgement
    return Judgement(
        algorithm, [Finding(each.id, "unchecked", judgement.summary) for each in clauses_for(algorithm)]
    )


training = Trial("training", algorithms_with("tokens"), tuple(CHECKS), _trained)
