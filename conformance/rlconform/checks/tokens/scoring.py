"""token.*: whether the loss is about the sampled tokens, under the distribution that they came from."""

from contextlib import suppress

import numpy as np

from rlconform.checks.compare import count_of, example, number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, measured, passed, unchecked, unexplained
from rlconform.facts import Facts, NotSeen
from rlconform.facts.tokens.scorings import SAME_LOG_PROB
from rlconform.facts.tolerances import GUESS, SOME, close

FOUNDATIONS = ("token.sampled", "token.alignment")


@check("token.sampled")
def sampled(facts: Facts) -> Notes:
    language = facts.language
    found, trained = language.matching, [row for row in language.all_rows if row.moved.size]
    sources = {use.row.source for use in found.uses}
    if found.altered:
        yield failed(
            f"in {len(found.altered)} of {len(trained)} trained rows, "
            "other tokens follow the prompt than were sampled",
            at=found.altered[0].source.place.located("Scored"),
        )
    elif unknown := [row for row in found.unknown if row.source in sources or not sources]:
        message = (
            f"{len(unknown)} of {len(trained)} trained rows do not begin with a prompt that was sampled from"
        )
        yield failed(message, at=unknown[0].source.place.located("Scored"))
    elif found.uses:
        yield passed(
            f"each of {len(found.uses)} trained completions is as it was sampled, after its own prompt"
        )
    else:
        yield unchecked("no sampled completion was trained on")


@check("token.alignment", after=("token.sampled",))
def alignment(facts: Facts) -> Notes:
    language = facts.language
    objective = language.objective
    if objective is None:
        yield unexplained(
            "the loss's gradient is not that of the log-probability of any token of its row, "
            "with or without an entropy",
            language.loss_at,
        )
    elif objective.shift != 1:
        scores = (
            f"t {'+' if objective.shift > 0 else '−'} {abs(objective.shift)}"
            if objective.shift
            else "t itself"
        )
        faults = {"logits that are not shifted": objective.shift == 0, "shifting twice": objective.shift == 2}
        yield failed(f"the logits at position t score token {scores}", faults, language.scored_at)
    elif (odd := language.weights.unexplained).any():
        message = f"the gradient of {count_of(odd)} tokens is not that of their own log-probability"
        yield unexplained(message, language.loss_at)
    else:
        bonus = ", and of an entropy" * language.weights.has_entropy
        yield passed(f"the gradient at each of {len(odd)} positions is that of the next token's ℓ{bonus}")


@check("token.context", after=FOUNDATIONS)
def context(facts: Facts) -> Notes:
    language = facts.language
    weights, (*scorings, sampler) = language.weights, language.scorings
    uses, pad = weights.uses, language.matching.completions.pad
    temperature, is_sampled = (
        weights.objective.temperature,
        language.masks.sampled & ~(language.masks.odd | language.masks.left_out)[weights.of],
    )
    due, judged = sampler.log_prob(temperature), 0
    endings = {use.completion.prompt[-1] for use in uses}
    if pad in endings and len(endings) > 1 and any(use.completion.prompt[-2:] == (pad, pad) for use in uses):
        message = "completions are sampled after padding, and not after their prompts"
        yield failed(message, "prompts padded on the right", language.sampler.place.located("Sampled"))
    for passes, seen in [
        ([use.row.source for use in uses], weights.log_prob),
        *((each.passes, each.log_prob(temperature)) for each in scorings),
    ]:
        same = np.array(
            [
                (one.state, one.network) == (use.completion.state, use.row.source.network)
                for one, use in zip(passes, uses, strict=True)
            ]
        )
        among = same[weights.of] & is_sampled
        judged += among.sum()
        if (wrong := among & ~(np.abs(seen - due) <= SAME_LOG_PROB)).any():
            padded = np.array(
                [
                    use.start > len(use.completion.prompt)
                    or len(use.completion.prompt) < use.completion.stream.draws[0].offset
                    for use in uses
                ]
            )
            yield failed(
                f"at unchanged weights, {count_of(wrong, among)} tokens are scored otherwise than "
                f"they were sampled; {example(wrong, due, seen)}",
                {
                    "padding on the left that is attended to, or that shifts the positions": padded[
                        weights.of
                    ][wrong].all()
                },
                passes[weights.of[wrong.argmax()]].place.located("Scored"),
            )
            return
    yield (
        passed(f"{judged} tokens have the sampler's ℓ")
        if judged
        else unchecked("nothing was scored at the weights that sampled")
    )


@check("token.temperature", after=FOUNDATIONS)
def temperature(facts: Facts) -> Notes:
    language, requested = facts.language, facts.options.get("temperature")
    sampler = language.sampler
    if sampler.greedy:
        message = "the likeliest token is always taken, so a prompt's completions are all alike"
        yield failed(message, at=sampler.place.located("Chosen"))
        return
    if sampler.temperature is None:
        raise NotSeen("the chances that tokens are drawn with were not seen")
    yield measured("temperature", float(f"{sampler.temperature:.4g}"))
    if requested and not close(sampler.temperature, requested):
        message = (
            f"the temperature was set to {requested}, and tokens are sampled at {number(sampler.temperature)}"
        )
        yield failed(message, at=sampler.place.located("Sampled"))
    trained = language.weights.objective.temperature
    if not close(trained, sampler.temperature):
        yield failed(
            f"tokens are sampled at a temperature of {number(sampler.temperature)}, "
            f"and trained at {number(trained)}",
            {
                "leaving the temperature out of ℓ": close(trained, 1),
                "multiplying the logits by it": close(trained * sampler.temperature, 1),
                "dividing by it twice": close(trained, sampler.temperature**2),
            },
            language.scored_at,
            advisory=close(trained, 1) and not requested,
        )
    if facts.has("groups"):
        with suppress(NotSeen):
            terms = language.groups.terms
            for name, source in (
                ("the old policy", terms.slope.old),
                ("the reference", terms.penalty.reference),
            ):
                if source and not close(source.temperature, trained):
                    message = (
                        f"{name} is scored at a temperature of {number(source.temperature)}, "
                        f"and the policy at {number(trained)}"
                    )
                    yield failed(message, at=source.scoring.passes[0].place.located("Scored"))
    yield passed(f"tokens are sampled and scored at {number(trained)}")


@check("token.support")
def support(facts: Facts) -> Notes:
    language = facts.language
    sampler = language.sampler
    if sampler.temperature is None:
        raise NotSeen("the chances that tokens are drawn with were not seen")
    at, barred = sampler.place.located("Sampled"), False
    with suppress(NotSeen):
        barred = bool(language.weights.objective.banned)
    if sampler.cut.any() and not barred:
        message = f"{count_of(sampler.cut)} draws left out tokens that the loss's softmax includes"
        yield failed(
            message, {"top-k or top-p; `generate` may default to top-k 50": sampler.cut.mean() > SOME}, at
        )
    elif sampler.reshaped > GUESS:
        message = "the sampler's chances are not a softmax of the logits at one temperature"
        yield failed(message, "a penalty on repeats", at)
    else:
        yield passed(f"each of {len(sampler.cut)} draws is from the softmax that the loss uses")


@check("token.dropout")
def dropout(facts: Facts) -> Notes:
    language = facts.language
    passes = [row.source for row in language.all_rows] + [
        use.completion.stream.draws[0].source for use in language.matching.uses
    ]
    with suppress(NotSeen):
        passes += [each for scoring in language.scorings for each in scoring.passes]
    if noisy := next((each for each in passes if each.dropout), None):
        message = (
            "dropout is on, so two passes over the same tokens differ; "
            "the other clauses were judged without it"
        )
        yield failed(message, at=noisy.place.located("Network called"))
    else:
        yield passed(f"none of {len(set(passes))} passes has dropout")
