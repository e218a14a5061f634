import re
from dataclasses import fields
from pathlib import Path

from rlconform import adapters
from rlconform.subject import Config
from rlconform.trials.effects import EFFECTS

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/adapters.md").read_text(encoding="utf-8")


def assert_conforms(findings, *clauses):
    assert [finding for finding in findings.values() if finding.objects] == []
    passed = {clause for clause, finding in findings.items() if finding.verdict == "pass"}
    assert len(passed) >= 18
    assert passed >= set(clauses)


def test_the_example_is_complete_in_forty_lines(judge):
    example = ROOT / "examples/adapter.py"
    assert len(example.read_text(encoding="utf-8").splitlines()) <= 40
    assert_conforms(judge(adapters.load(f"{example}:Sac"), "sac"), "target.entropy", "data.action-scale")


def test_the_adapter_on_the_page_gets_what_the_page_promises(judge):
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace)
    findings = judge(namespace["Td3"], "td3")
    assert_conforms(findings, "target.smoothing", "config.effect", "config.batch", "state.seed")
    assert "`save`" in findings["state.resume"].message


def test_the_excerpt_on_the_page_is_the_shipped_adapters_own_code():
    files = (ROOT / "conformance/rlconform/adapters/pfrl").glob("*.py")
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    _, excerpt = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert [function for function in excerpt.split("\n\n\n") if function not in source] == []


def test_the_page_lists_every_default_and_every_effect():
    options, _, effects = PAGE.partition("## What `config.effect` tries")
    defaults = {each.name: each.default for each in fields(Config) if each.init and each.name != "algorithm"}
    options = options.replace('"', "'")
    assert [name for name, default in defaults.items() if f"`{name}={default!r}`" not in options] == []
    per_network = ("_optimizer", "_weight_decay")
    assert [name for name in EFFECTS if f"`{name}`" not in effects and not name.endswith(per_network)] == []
