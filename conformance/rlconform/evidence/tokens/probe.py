"""A task for a language model in `check`: random prompts, and rewards that only their texts decide."""

import random
from collections.abc import Sequence

from rlconform.evidence.source import current_place
from rlconform.evidence.tokens.completions import Completions
from rlconform.evidence.tokens.log import Score, Text, TokenLog
from rlreference.tokens import Task

_VOCABULARY, _PAD, _STOP = 16, 0, 1
_EXAMPLES = 48
_EVEN_EVERY = 5  # prompts; all completions of such a one earn the same


def probe_task(log: TokenLog, seed: int) -> Task:
    draws = random.Random(seed)

    def text(shortest: int, longest: int) -> Text:
        return tuple(draws.choices(range(_STOP + 1, _VOCABULARY), k=draws.randint(shortest, longest)))

    prompts = list(dict.fromkeys(text(4, 7) for _ in range(_EXAMPLES)))
    preferences = [(prompt, (*text(2, 6), _STOP), (*text(2, 6), _STOP)) for prompt in prompts]
    log.preferences |= {(chosen, rejected) for _, chosen, rejected in preferences}

    def reward(prompt: Sequence[int], completion: Sequence[int]) -> float:
        prompt, completion = tuple(map(int, prompt)), tuple(map(int, completion))
        even = prompt in prompts[_EVEN_EVERY::_EVEN_EVERY]
        value = 0.5 if even else random.Random(str((seed, prompt, completion))).randint(0, 8) / 8
        scored = {score.stream for score in log.scores}
        latest = [each for each in log.streams if each.round == log.streams[-1].round]
        alike = [each for each in Completions(latest, [_STOP]).all if each.tokens == completion]
        alike.sort(key=lambda each: (each.stream in scored, each.prompt != prompt))
        for found in alike[:1]:
            log.scores.append(Score("the task's reward", current_place(), found.stream, value, (prompt,)))
        return value

    return Task(
        vocabulary=_VOCABULARY, pad=_PAD, stop=_STOP, prompts=prompts, reward=reward, preferences=preferences
    )
