"""What the stand-ins of one run are told, what they share, and what they report."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal
from weakref import WeakKeyDictionary

from rlconform.audit.lessons import Lesson
from rlconform.audit.rehearsal import Rehearsal
from rlconform.evidence import Recorder


@dataclass(frozen=True, kw_only=True)
class OwnLimit:
    """What an earlier run showed, for one that looks only at the script's own time limit."""

    rows: Literal["replayed", "in rollouts"]
    idle: frozenset[int]  # environments that are not trained on, whose episodes may as well be short
    warm_up: int  # steps before training began
    cuts_seen: bool  # short episodes were ended at their time limit
    coinciding: bool = False  # wait for a termination on the last allowed step too


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """How the probes of one run differ from the task, and what is recorded."""

    short_episodes: bool = True
    long_episodes: bool = False  # on a task with no time limit
    low_rewards: bool = False  # so that no script takes its task for solved
    wide_observations: bool = False
    own_limit: OwnLimit | None = None
    # "feigned": redirected, and said to be there.
    devices: Literal["hidden", "redirected", "feigned", "kept"] = "hidden"
    float32: bool = False  # in place of half precision, from the start
    reward: str | None = None  # the name of the function that scores a language model's completions
    may_rerun: bool = True
    taped_whole: bool = False  # no step is followed by rote
    past_untrained: bool = False  # an experiment that ends without training is passed over
    presuming: bool = False  # a batched task's endings may be guessed, since a rehearsal can follow
    # No probes: the tasks to watch, and for each whether to wait for a truncation.
    rehearsal: dict[str, bool] = field(default_factory=dict)
    lessons: dict[str, Lesson] = field(default_factory=dict)  # from a rehearsal


@dataclass
class Sightings:
    """What the stand-ins of one run saw of the code that used them."""

    environments: int = 0
    steps: int = 0
    shortened: bool = False  # some time limit was lowered
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set
    looked_for_a_device: bool = False
    refused_a_device: bool = False  # the code failed, in words about one
    half_precision: bool = False  # a network was in it
    left_an_experiment: bool = False  # for another, and was ended there
    out_of_reach: str = ""  # why the run was ended, and what to change
    untimed_data: bool = False  # a data set marks no time limits
    # By the names of tasks:
    ended: set[str] = field(default_factory=set)  # a probe ended an episode
    batched: set[str] = field(default_factory=set)
    unseen_endings: set[str] = field(default_factory=set)  # no final observation is known to be shown
    presumed_limits: set[str] = field(default_factory=set)
    without_limits: set[str] = field(default_factory=set)
    lessons: dict[str, Lesson] = field(default_factory=dict)

    def note(self, text: str) -> None:
        if len(self.notes) < 20:
            self.notes[text] = None


class _Limits(threading.local):
    """The limits of the TimeLimit wrappers that the present call of `reset` has passed through."""

    around: tuple[int, ...] = ()


@dataclass
class Stage:
    """What all stand-ins share while an audit lasts."""

    recorder: Recorder
    conditions: Conditions
    on_step: Callable[[], None] = lambda: None
    on_task: list[Callable[[type], None]] = field(default_factory=list)  # before any of its code runs
    sightings: Sightings = field(default_factory=Sightings)
    limits: _Limits = field(default_factory=_Limits)
    lock: threading.RLock = field(default_factory=threading.RLock)
    resets: int = 0
    own_limits: WeakKeyDictionary[Any, int] = field(default_factory=WeakKeyDictionary)  # of TimeLimits
    steps: dict[str, Any] = field(default_factory=dict)  # the latest real answer of each kind of task
    reset_by_script: set[str] = field(default_factory=set)  # batched tasks that leave finished rows to it
    rehearsals: dict[str, Rehearsal] = field(init=False)

    def __post_init__(self) -> None:
        lessons, asked = self.sightings.lessons, self.conditions.rehearsal
        self.rehearsals = {name: Rehearsal(lessons.setdefault(name, Lesson()), asked[name]) for name in asked}

    def expect(self, task: type) -> None:
        for prepare in self.on_task:
            prepare(task)
