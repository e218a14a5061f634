"""The experiments of `check`: each builds agents through an adapter and hands what it saw to the checks."""

from rlconform.trials import (
    actions,
    building,
    effects,
    hybrid,
    language,
    patching,
    state,
    statistics,
    training,
    worked,
)
from rlconform.trials.trial import Trial

TRIALS: tuple[Trial, ...] = (
    patching.restore,  # first, before any other trial can leave a patch behind
    *training.TRIALS,
    language.training,
    *worked.LADDERS,
    worked.loss_functions,
    hybrid.distribution,
    hybrid.bounds,
    statistics.logged,
    actions.action_scale,
    actions.relabel,
    effects.effects,
    building.batch,
    building.presets,
    building.no_mutation,
    state.resume,
    state.device,
    state.seeding,
)
