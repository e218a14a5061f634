"""GRPO's parts, and DPO's loss."""

from math import exp, log

from rlconform.cases.case import Answer, Subject, case


@case("token.alignment")
def a_position_scores_the_next_token(ref: Subject) -> Answer:
    """The tokens are 0, 1, 0. The first position gives them chances of ¼ and ¾, the second ⅛ and ⅞."""
    logits = [[0.0, log(3)], [0.0, log(7)], [0.0, 0.0]]
    return Answer(
        ref.tokens.token_log_probs(logits, [0, 1, 0], 1.0),
        expected=[0, log(3 / 4), log(1 / 8)],
        faults={"logits that are not shifted": [log(1 / 4), log(7 / 8), log(1 / 2)]},
    )


@case("token.temperature")
def a_temperature_of_a_half_squares_the_odds(ref: Subject) -> Answer:
    """Odds of 1 to 3 become 1 to 9."""
    return Answer(
        ref.tokens.token_log_probs([[0.0, log(3)], [0.0, 0.0]], [0, 1], 0.5),
        expected=[0, log(9 / 10)],
        faults={"leaving it out": [0, log(3 / 4)], "dividing ℓ by it": [0, 2 * log(3 / 4)]},
    )


@case("mask.complete", "grpo")
def the_first_stop_token_is_trained(ref: Subject) -> Answer:
    """A token, the stop token, and the same again as padding."""
    return Answer(
        ref.tokens.until_stop([False, True, True]),
        expected=[1, 1, 0],
        faults={"masking whatever equals the padding": [1, 0, 0], "no mask": [1, 1, 1]},
    )


@case("group.baseline")
def each_prompt_has_its_own_mean(ref: Subject) -> Answer:
    """Two prompts, with means of 1 and 5."""
    return Answer(
        ref.grpo.centred([[0.0, 2.0], [3.0, 7.0]]),
        expected=[[0 - 1, 2 - 1], [3 - 5, 7 - 5]],
        faults={
            "the batch's mean": [[-3, -1], [0, 4]],
            "groups read across prompts": [[-1.5, -2.5], [1.5, 2.5]],
        },
    )


@case("group.baseline")
def leave_one_out_takes_the_mean_of_the_others(ref: Subject) -> Answer:
    """RLOO, on one group of three."""
    return Answer(
        ref.grpo.leave_one_out([0.0, 2.0, 10.0]),
        expected=[0 - (2 + 10) / 2, 2 - (0 + 10) / 2, 10 - (0 + 2) / 2],
        faults={"the mean of all three": [-4, -2, 6]},
    )


@case("group.scale")
def advantages_are_in_deviations(ref: Subject) -> Answer:
    """The mean is 3, and the deviation √((4 + 0 + 4) / 2) = 2."""
    return Answer(
        ref.grpo.standardised([1.0, 3.0, 5.0], 0.0),
        expected=[-2 / 2, 0, 2 / 2],
        faults={"dividing by the variance": [-2 / 4, 0, 2 / 4]},
    )


@case("group.degenerate")
def equal_rewards_give_nothing(ref: Subject) -> Answer:
    """0 / (0 + ε)."""
    return Answer(ref.grpo.standardised([1.0, 1.0]), expected=[0, 0], faults={"no baseline": [1e4, 1e4]})


@case("ratio.clip")
def only_a_gain_is_clipped(ref: Subject) -> Answer:
    """DAPO's range, 0.8 to 1.28. The slope in ρ is A, unless ρ has left it the way that A pushes."""
    advantage = [2.0, 2.0, 2.0, -3.0, -3.0]
    return Answer(
        ref.gradient(
            lambda ratio: ref.grpo.clipped_objective(ratio, advantage, 0.8, 1.28),
            at=[0.5, 1.25, 1.5, 0.5, 1.5],
        ),
        expected=[2, 2, 0, 0, -3],
        faults={"the maximum": [0, 2, 2, -3, 0], "the clipped term alone": [0, 2, 0, 0, 0]},
    )


@case("ratio.clip")
def the_dual_clip_lets_a_lost_token_go(ref: Subject) -> Answer:
    """A = −1, and a cap of 3."""
    return Answer(
        ref.gradient(
            lambda ratio: ref.grpo.dual_clipped_objective(ratio, [-1.0, -1.0], 0.8, 1.2, 3.0), at=[2.0, 4.0]
        ),
        expected=[-1, 0],
        faults={"no cap": [-1, -1]},
    )


@case("ratio.clip")
def cispo_caps_a_weight_and_keeps_the_gradient(ref: Subject) -> Answer:
    """A = 3, and a cap of 2. The ratios are 1 and 4, and the slope is in ℓ."""
    return Answer(
        ref.gradient(lambda gap: ref.grpo.cispo_objective(gap.exp(), [3.0, 3.0], 0.0, 2.0), at=[0.0, log(4)]),
        expected=[3 * 1, 3 * 2],
        faults={"PPO's clip": [3, 0]},
    )


@case("ratio.clip")
def gspo_takes_the_geometric_mean(ref: Subject) -> Answer:
    """Ratios of 2 and 8, and one of padding."""
    return Answer(
        ref.grpo.sequence_ratio([log(2), log(8), 5.0], [0.0, 0.0, 0.0], [True, True, False]),
        expected=[(2 * 8) ** 0.5] * 3,
        faults={"the arithmetic mean": [5] * 3, "the product": [16] * 3},
    )


@case("kl.gradient")
def k3_pulls_towards_the_reference(ref: Subject) -> Answer:
    """One token is twice as likely as under the reference, and one half as likely."""
    return Answer(
        ref.gradient(lambda log_prob: ref.grpo.k3(log_prob, [0.0, 0.0]), at=[log(2), log(1 / 2)]),
        expected=[1 - 1 / 2, 1 - 2],
        faults={"ℓ − ℓ_ref itself": [1, 1], "the two swapped": [2 - 1, 1 / 2 - 1]},
    )


@case("kl.gradient")
def k2_pulls_by_the_gap(ref: Subject) -> Answer:
    """The gradient of d²/2 is d."""
    return Answer(
        ref.gradient(lambda log_prob: ref.grpo.k2(log_prob, [-2.0, -2.0]), at=[-1.5, -4.0]),
        expected=[0.5, -2],
        faults={"no half": [1, -4]},
    )


@case("loss.share")
def each_completion_counts_alike(ref: Subject) -> Answer:
    """GRPO, on completions of one token and of three."""
    return Answer(
        ref.grpo.sequence_mean([[1.0, 0.0, 0.0], [1.0, 1.0, 1.0]]),
        expected=[[1 / 2, 0, 0], [1 / 6, 1 / 6, 1 / 6]],
        faults={"a mean over the padding too": [[1 / 6, 0, 0], [1 / 6, 1 / 6, 1 / 6]]},
    )


@case("loss.share")
def each_token_counts_alike(ref: Subject) -> Answer:
    """DAPO, on the same completions."""
    return Answer(
        ref.grpo.token_mean([[1.0, 0.0, 0.0], [1.0, 1.0, 1.0]]),
        expected=[[1 / 4, 0, 0], [1 / 4, 1 / 4, 1 / 4]],
        faults={"a mean over the padding too": [[1 / 6, 0, 0], [1 / 6, 1 / 6, 1 / 6]]},
    )


@case("loss.share")
def the_divisor_is_a_constant(ref: Subject) -> Answer:
    """Dr. GRPO, on the same completions, of at most 5 tokens."""
    return Answer(
        ref.grpo.constant_share([[1.0, 0.0, 0.0], [1.0, 1.0, 1.0]], 5),
        expected=[[1 / 10, 0, 0], [1 / 10, 1 / 10, 1 / 10]],
        faults={"the batch's width": [[1 / 6, 0, 0], [1 / 6, 1 / 6, 1 / 6]]},
    )


@case("preference.loss")
def the_margin_is_over_the_reference(ref: Subject) -> Answer:
    """The chosen completion has gained 1 nat, and the rejected one lost 2."""
    return Answer(
        ref.dpo.margin([-9.0], [-7.0], [-10.0], [-5.0]),
        expected=[1 - -2],
        faults={"leaving the reference out": [-2], "the reference's scores swapped": [-7]},
    )


@case("preference.loss")
def a_pair_that_is_won_pulls_less(ref: Subject) -> Answer:
    """β = 0.5. The slope is −β·σ(−β·Δ), at margins where σ is ½ and ¼."""
    return Answer(
        ref.gradient(lambda margin: ref.dpo.sigmoid_loss(margin, 0.5), at=[0.0, 2 * log(3)]),
        expected=[-0.5 / 2, -0.5 / 4],
        faults={
            "σ without its log": [-0.5 / 4, -0.5 * 3 / 16],
            "β outside σ": [-0.5 / 2, -0.5 / (1 + exp(2 * log(3)))],
        },
    )


@case("preference.loss")
def ipo_and_the_hinge_stop_pulling(ref: Subject) -> Answer:
    """β = 0.25, so IPO aims at a margin of 2, and the hinge ends at 4."""
    return Answer(
        ref.gradient(
            lambda margin: ref.dpo.ipo_loss(margin, 0.25) + ref.dpo.hinge_loss(margin, 0.25), at=[1.0, 5.0]
        ),
        expected=[2 * (1 - 2) - 0.25, 2 * (5 - 2) + 0],
        faults={"aiming at 1/β": [2 * (1 - 4) - 0.25, 2 * (5 - 4)]},
    )
