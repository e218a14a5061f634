"""docs/gates.md says what the commands do."""

import re
import shlex

import pytest

from rlconform.cli.calibrate import calibrate
from rlconform.cli.gate import gate
from rlconform.gates.presets import PRESETS


@pytest.fixture
def manual(pytestconfig):
    return (pytestconfig.rootpath / "docs/gates.md").read_text(encoding="utf-8")


def blocks(manual, language):
    return re.findall(rf"^```{language}\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)


def test_the_example_commands_parse(manual):
    lines = [shlex.split(line) for block in blocks(manual, "sh") for line in block.splitlines()]
    assert lines
    for _, name, *arguments in lines:
        {"gate": gate, "calibrate": calibrate}[name].make_context(name, arguments)


def test_the_python_example_runs(manual):
    (example,), names = blocks(manual, "python"), {}
    exec(example, names)
    assert [env.action_space.contains(a) for env, a in zip(names["envs"], names["actions"], strict=True)] == [
        True
    ] * 8


def test_every_preset_is_listed(manual):
    for preset in PRESETS.values():
        assert re.search(rf"^\|.*`{preset.name}`.*\| {preset.steps:,}", manual, re.MULTILINE), preset.name
