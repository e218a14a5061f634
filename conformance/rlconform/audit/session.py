"""Everything that is in force while audited code runs, for a script and for a `with` block alike."""

import math
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn.modules.module import (
    register_module_forward_pre_hook,
    register_module_parameter_registration_hook,
)
from torch.optim.optimizer import register_optimizer_step_post_hook
from typing_extensions import Self

from rlconform.audit.budgets import InRollouts, Replayed
from rlconform.audit.devices import Devices
from rlconform.audit.environments import Environments
from rlconform.audit.language.models import StandInModels
from rlconform.audit.language.reach import refuse_what_is_out_of_reach
from rlconform.audit.language.rewards import Rewards
from rlconform.audit.patches import Patches
from rlconform.audit.protection import Protection
from rlconform.audit.stage import Conditions, Stage
from rlconform.audit.workers import keep_workers_in_sight
from rlconform.checks import CHECKS, judge
from rlconform.evidence import Recorder
from rlconform.evidence.last_stage import PATIENCE
from rlconform.evidence.rote import FIRST_STEPS
from rlconform.findings import Finding, Judgement
from rlconform.objections import binds
from rlconform.spec import CLAUSES

FEW_UPDATES = 50  # optimiser steps; on fewer, a stale gradient or a still target has had no time to show

_OTHER_FRAMEWORKS = {"jax": "JAX", "keras": "Keras", "tensorflow": "TensorFlow"}
# Past these, going on would only use up the time limit.
_UPDATES_IN_VAIN = 2000
_STEPS_WITHOUT_NETWORK = 1000
_DRAWS_AT_OWN_LIMIT = (
    24  # steps of each rollout that are taped; the first run has judged how actions are drawn
)


class Session:
    """`stop` is called once there is enough to judge or no hope of it, and must not return.

    `between_steps` is called wherever the recording is in a state to be judged.
    """

    def __init__(
        self,
        conditions: Conditions,
        protection: Protection | None,
        stop: Callable[[], None],
        between_steps: Callable[[], None] = lambda: None,
        seed: int = 0,
    ) -> None:
        own = conditions.own_limit
        kind = InRollouts if own and own.rows == "in rollouts" else Replayed
        self.at_own_limit = budget = kind(own) if own else None
        rote_after = _DRAWS_AT_OWN_LIMIT if own else FIRST_STEPS
        self.recorder = Recorder(
            self._have_enough,
            seed=seed,
            patience=0 if own else PATIENCE,
            budget=budget,
            rote_after=rote_after if conditions.may_rerun and not conditions.taped_whole else math.inf,
        )
        if budget:
            budget.recording = self.recorder.recording
        self.stage = Stage(self.recorder, conditions, self._after_environment_step)
        self.sightings = self.stage.sightings
        self.patches = Patches()
        self.has_own_data = False  # the recorder was given a dataset, or a real environment to watch
        self.updates = 0
        self._recording = ExitStack()
        self.protection = protection
        self._stop, self._seed = stop, seed
        self._between_steps = between_steps
        self._has_network = False
        self._enough = False
        self._thread = threading.get_ident()

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            patches = on_failure.enter_context(self.patches)
            if self.protection:
                self.stage.on_task.append(self.protection.apply(patches).trust)
            self.processes = keep_workers_in_sight(patches)
            self.environments = Environments(patches, self.stage)
            self.devices = Devices(patches, self.stage, self._have_enough)
            patches.wrap(torch, "compile", self._compile_nothing)
            self._prepare_for_language_models()
            patches.rebind_aliases()
            patches.enter_context(self._recording).enter_context(self.recorder)
            if self.stage.rehearsals:
                self._recording.enter_context(self.recorder.suspended())
            patches.enter_context(register_optimizer_step_post_hook(self._after_update))
            patches.enter_context(register_module_parameter_registration_hook(self._on_parameter))
            on_failure.pop_all()
        return self

    def _prepare_for_language_models(self) -> None:
        StandInModels(self.patches, self.stage, self._seed)
        refuse_what_is_out_of_reach(self.patches, self.refuse)
        Rewards(self.patches, self.recorder, self.sightings.note, self.stage.conditions.reward)

    def refuse(self, reason: str) -> None:
        self.sightings.out_of_reach = reason
        self._have_enough()

    def __exit__(self, *_: object) -> None:
        self.patches.close()

    def forgive_crash(self) -> bool:
        """A crash in the last stage may come of actions that the code did not choose, and is only a stop."""
        self._enough |= self.recorder.pushing
        return self.recorder.pushing

    def may_lack_a_key(self, error: BaseException) -> bool:
        """Whether the error may come of a key that the real task's `info` has only at an episode's end."""
        return isinstance(error, LookupError | TypeError | AttributeError) and bool(self.sightings.ended)

    def judge(self, algorithm: str | None, interrupted: bool = False) -> Judgement:
        """End the recording, and give the verdicts on it or a statement of why there can be none."""
        self._recording.close()
        if self.recorder.guard.failure:
            raise self.recorder.guard.failure
        if statement := self._nothing_to_judge():
            return Judgement(None, summary=statement)
        recording = self.recorder.recording
        recording.finished = not (self._enough or interrupted)
        if self.at_own_limit:
            recording.backwards = self.at_own_limit.worth_judging()
        # torch keeps its modes per thread, and the caller may be deep inside the script's `no_grad`.
        with ThreadPoolExecutor(1) as thread:
            judgement = thread.submit(judge, recording, algorithm, interrupted=interrupted).result()
        for clause in CLAUSES.values():
            if binds(clause, judgement) and clause.id not in CHECKS:
                judgement.findings.append(Finding(clause.id, "inapplicable", "needs an adapter, and `check`"))
        few = self.updates < FEW_UPDATES and not recording.of_language_model  # whose jolts stand in for time
        if few and not (self._enough or interrupted or judgement.cut_short):
            judgement.cut_short = f"too little was seen: the code ended after {self.progress}"
        return judgement

    @property
    def progress(self) -> str:
        if (recording := self.recorder.recording).of_language_model:
            return f"{len(recording.tokens.streams):,} completions and {self.updates:,} optimiser steps"
        return f"{self.sightings.steps:,} environment steps and {self.updates:,} optimiser steps"

    def notes(self) -> list[str]:
        if self.recorder.recording.autocast:
            self.sightings.note(
                "autocast was left off: the verdicts are on the code as written, computed in float32."
            )
        return [*self.sightings.notes, *(self.protection.notes() if self.protection else ())]

    def _nothing_to_judge(self) -> str:
        steps, offline = self.sightings.steps, self.recorder.recording.log.offline
        if self.sightings.out_of_reach or self.recorder.recording.of_language_model:
            return self.sightings.out_of_reach
        if not self.updates and (framework := self._other_framework()):
            return (
                f"The code uses {framework}: it took {steps:,} environment steps and no step of a PyTorch "
                "optimiser. Only PyTorch code can be audited."
            )
        if self.updates and not self.recorder.recording.updates:
            return "The code trains in another thread than the one it started in, which cannot be recorded."
        if steps and self.updates and not self.recorder.recording.backwards:
            return (
                f"The code took {self.updates:,} optimiser steps, and no loss was seen being differentiated."
            )
        if self.has_own_data or ((steps or offline) and (self.updates or self.recorder.recording.backwards)):
            return ""
        if offline and not steps:
            return "The code loaded its data, and never trained."
        if steps:
            return f"The code never trained: it took {steps:,} environment steps and no step of an optimiser."
        used = "never stepped its environment" if self.sightings.environments else "never used an environment"
        if not self.updates:
            return f"The code {used} of gymnasium or gym, and never trained."
        return (
            f"The code took {self.updates:,} optimiser steps but {used} of gymnasium or gym. Nor "
            "did it load a Minari dataset, or an .npz file of observations, actions, rewards and endings. "
            "For data of another kind, train inside `with rlconform.auditing() as audit:`."
        )

    def _other_framework(self) -> str | None:
        if self._has_network:
            return None
        return next((name for module, name in _OTHER_FRAMEWORKS.items() if module in sys.modules), None)

    def _on_parameter(self, *_: object) -> None:
        self._has_network = True

    def _after_update(self, *_: object) -> None:
        self.updates += 1
        # While it waits for the script's own time limit, nothing is taped.
        if self.updates == _UPDATES_IN_VAIN and not self.at_own_limit and not self.stage.rehearsals:
            recording = self.recorder.recording
            self._enough |= bool(self._nothing_to_judge()) or (
                recording.of_language_model and not recording.backwards
            )
        self._stop_if_enough()

    def _after_environment_step(self) -> None:
        if self.stage.rehearsals:
            self._enough |= all(rehearsal.over for rehearsal in self.stage.rehearsals.values())
        if self.sightings.steps == _STEPS_WITHOUT_NETWORK and not self.updates:
            self._enough |= bool(self._other_framework())
        self._stop_if_enough()

    def _have_enough(self) -> None:
        # The stop may have to wait for the recorded thread, which must add nothing meanwhile.
        self._recording.enter_context(self.recorder.suspended())
        self._enough = True
        if threading.get_ident() != self._thread:  # whose next update may be a whole rollout away
            self._recording.enter_context(register_module_forward_pre_hook(lambda *_: self._stop_if_enough()))
        self._stop_if_enough()

    def _stop_if_enough(self) -> None:
        """Again at every step, since the code may have swallowed the last `stop`."""
        if self._enough and threading.get_ident() == self._thread:
            self._stop()
        self._between_steps()

    def _compile_nothing(self, _: object, model: Any = None, **__: Any) -> Any:
        self.sightings.note(
            "torch.compile was turned off: the verdicts are on the code as written, not on compiled kernels."
        )
        return (lambda decorated: decorated) if model is None else model
