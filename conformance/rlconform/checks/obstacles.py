"""Why a recording cannot be judged at all, with the line that shows it."""

from rlconform.evidence.graph import Call, calls_behind
from rlconform.evidence.recording import Backward
from rlconform.evidence.source import located
from rlconform.facts.dataflow import loss_at, loss_calls
from rlconform.facts.run import RecordedRun
from rlconform.facts.tokens.groups import NO_REWARDS
from rlconform.facts.tokens.language import Language

_FIRST_PASSES = 12  # among which some loss must be made from observations


def obstacle(run: RecordedRun) -> str:
    """Empty if there is none."""
    backwards = run.recording.backwards[:_FIRST_PASSES]
    if not run.experience.obs.size:
        return "No environment was stepped and no data was given."
    if not backwards:
        return "No loss was differentiated by torch in the thread that was watched."
    calls = [call for backward in backwards for call in loss_calls(backward) if call.inputs]
    if not calls:
        return f"{_without_outputs(backwards[0])} {loss_at(backwards[0]).sentence}"
    if not any(map(run.rows, calls)):
        return (
            f"{_without_observations(run, calls[0])} {located('Network called', calls[0].head.line).sentence}"
        )
    return ""


def token_obstacle(language: Language) -> str:
    """The same, of a language model."""
    log = language.log
    if log.lost_draws > len(log.sampling_passes):
        return (
            "Tokens are drawn from other logits than those at the end of each row, "
            "so the sampler could not be followed."
        )
    if language.all_rows:
        return ""
    if log.streams and not all(each.greedy for each in log.streams) and not log.supervised_steps:
        return (
            f"{len(log.streams):,} completions were sampled and none was trained on. "
            f"If a filter rejects them, {NO_REWARDS}."
        )
    if log.supervised_steps:
        return (
            f"A language model took {log.supervised_steps:,} steps that only made given tokens likelier. "
            "That is supervised learning, and no algorithm of the spec."
        )
    return "A language model was run, and no loss was seen to reach its hidden states."


def _without_outputs(backward: Backward) -> str:
    behind = [call for loss in backward.losses for call in calls_behind(loss.node)]
    if any(call.spread for call in behind):
        return "The loss comes from a layer that is as wide as no value, policy or distribution of returns."
    if any(call.inputs for call in behind):
        return "The loss comes from a network that ends in no linear layer, such as a table or a convolution."
    return "The loss comes from no network: what it trains is given no input by a layer of torch."


def _without_observations(run: RecordedRun, call: Call) -> str:
    form, shape = run.experience.form, call.inputs[0].ref.layout.shape
    if form and form.states:
        return "The trained network is given nothing that could be matched with the environment's states."
    if form and any(part.kind == "picture" for part in form.parts):
        return (
            "The trained network is given no picture of the environment's. "
            "They can be followed through crops, shifts and scaling outside torch, and not through more."
        )
    width = run.experience.observations.shape[1]
    if not any((entry.ref.layout.shape[-1:] or (1,)) >= (width,) for entry in call.inputs):
        return (
            f"The trained network is given rows of {shape[-1] if shape else 1} numbers, and an observation "
            f"has {width}. What is computed from it outside torch cannot be followed."
        )
    return (
        "The trained network is given rows that are none of the environment's observations, as emitted or "
        "normalised. Features computed outside torch, and a replay from an earlier run, cannot be followed."
    )
