"""policy.acts: whether the policy that is trained is the one whose actions are taken."""

import numpy as np

from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, passed, unchecked
from rlconform.evidence.following import FEWEST_ACTIONS, training_environments
from rlconform.evidence.last_stage import LONG_LAG
from rlconform.evidence.recording import Pushed
from rlconform.facts import Facts
from rlconform.facts.networks import weights_of
from rlconform.facts.run import RecordedRun
from rlconform.findings import Finding, Location

_USUAL_WARM_UP = 10_000  # steps; the longest in common use while training is already under way
_WITHOUT_WARM_UP = 96  # steps; enough to see that an on-policy learner's actions ignore a push
_NOT_UNIFORM = 2.5  # Kolmogorov's statistic, at 10⁻⁵


@check("policy.acts")
def acts(facts: Facts) -> Notes:
    facts.require_environment()
    acting, networks = facts.acting, facts.networks
    if acting is None:
        yield _never_seen(facts)
        return
    # A target moves, yet is not trained.
    if networks.actor:
        targets = (
            weights_of(c for valued in networks.bootstraps[-1:] for c in valued.chosen_by)
            - networks.actor.weights
        )
        ignored, role = networks.all_critic_weights, "actor"
    else:
        targets = (
            weights_of(networks.bootstrap_calls) - networks.critic_weights if facts.has("greedy") else set()
        )
        ignored, role = set(), "network"
    if targets.intersection(acting.layers) and all(
        layer in targets or layer in ignored for layer in acting.layers
    ):
        message = f"the actions come from the network that chooses a′, not from the {role} that is trained"
        yield failed(message, f"acting with the target {role}", facts.run.stepped_at)
    elif acting.actions:
        yield passed(f"{acting.actions} actions follow the trained policy's output")
    else:
        yield passed("the actions go wherever the trained policy's output is pushed")


def _never_seen(facts: Facts) -> Finding:
    run, recording, pushed, on_policy = (
        facts.run,
        facts.run.recording,
        facts.run.recording.pushed,
        facts.has("rollouts"),
    )
    steps = recording.steps - recording.backwards[0].steps_before + (pushed.in_vain if pushed else 0)
    since = f"in the {steps:,} steps since training began"
    unseen = unchecked(f"no action was seen to follow the trained policy {since}")
    if pushed is None or not pushed.steps:
        return unseen
    # An adapter's agent has been told when its warm-up ends.
    overdue = pushed.waited_out and bool(run.options) and (on_policy or "warmup_steps" in run.options)
    if pushed.outdated and (pushed.stale or pushed.followed or not pushed.asked):
        return _outdated(pushed, since, overdue, run.stepped_at)
    if pushed.followed:
        message = f"{since}, the trained policy acted only in episodes that are not trained on"
    elif pushed.asked:
        message = f"{since}, the trained policy was asked, and the actions did not depend on its output"
    else:
        message = f"{since}, the trained policy was not seen being asked for an action"
    # A policy may act unseen: outside torch, or by two outputs whose pushes cancel, as a Beta's do.
    if not (pushed.asked and (not on_policy or run.choices)) and not _looks_uniform(run):
        return unseen
    if overdue or (on_policy and pushed.steps >= _WITHOUT_WARM_UP):
        return failed(f"{message}, with no warm-up left to explain it", at=run.stepped_at)
    if recording.finished and steps > _USUAL_WARM_UP:
        return failed(f"{message}, and then the run ended", at=run.stepped_at)
    return unchecked(f"{message}; a long warm-up would look the same")


def _outdated(pushed: Pushed, since: str, overdue: bool, at: Location) -> Finding:
    what = (
        "holds the policy's weights from before training" if pushed.stale else "is never trained or refreshed"
    )
    message = f"{since}, the network that is asked for actions {what}"
    if overdue or pushed.steps >= LONG_LAG:
        return failed(message, {"acting with a copy that is made once": pushed.stale}, at)
    return unchecked(f"{message}; it may be refreshed later")


def _looks_uniform(run: RecordedRun) -> bool:
    envs = training_environments(run.recording, run.experience)
    later = run.experience.time > run.recording.backwards[0].time
    actions = run.experience.action[later & np.isin(run.experience.env, list(envs or run.experience.env))]
    if run.bounds is None or len(actions) < FEWEST_ACTIONS:
        return False
    ranked = np.sort((actions - run.bounds[0]) / (run.bounds[1] - run.bounds[0]), axis=0)
    gap = np.abs(ranked - np.linspace(0, 1, len(ranked))[:, None]).max(initial=0)
    return bool(gap * np.sqrt(len(ranked)) < _NOT_UNIFORM)
