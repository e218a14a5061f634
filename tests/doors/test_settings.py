from pathlib import Path

import pytest

from rlconform import UsageError
from rlconform.settings import MAX_SETTINGS_BYTES, KnownFailure, load_settings

CLEAN = """\
algorithms = ["sac"]
time-limit = 5

[[known]]
clause = "sync.period"
algorithms = ["sac"]
reason = "déjà vu"

[dialect.sac]
critic-loss = "mse"
"""
IN_PYPROJECT = "[tool.rlconform]\n" + CLEAN.replace("[known", "[tool.rlconform.known").replace(
    "[dialect", "[tool.rlconform.dialect"
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rlconform.toml", CLEAN),
        ("pyproject.toml", IN_PYPROJECT),
        ("rlconform.toml", IN_PYPROJECT),
        ("rlconform.toml", CLEAN.replace("\n", "\r\n")),
        ("rlconform.toml", "\ufeff" + CLEAN),
        ("rlconform.toml", CLEAN.rstrip()),
        ("rlconform.toml", CLEAN.replace("sac", "SAC").replace("mse", "MSE").replace("sync.p", "Sync.P")),
        ("rlconform.toml", CLEAN.replace('["sac"]', '"sac"')),
        ("rlconform.toml", CLEAN.replace("time-limit", "time_limit").replace("critic-loss", "critic_loss")),
    ],
)
def test_settings_as_people_save_them(name, text):
    Path(name).write_bytes(text.encode())
    settings = load_settings()
    assert (settings.algorithms, settings.time_limit) == (("sac",), 5)
    assert settings.known == (KnownFailure(clause="sync.period", reason="déjà vu", algorithms=("sac",)),)
    assert settings.dialect == {"sac": {"critic-loss": "mse"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"strikt = true", "Unknown key 'strikt': did you mean 'strict'"),
        (b"strict = 'yes'", "Expected `bool`, got `str` - at `strict`"),
        (b"strict = True", "not valid TOML.*line 1"),
        (b"seed = -1", "between 0 and"),
        (b"time-limit = 0", "time limit"),
        (b"time-limit = 5\ntime_limit = 6", "time-limit.* twice"),
        (b"algorithms = ['trpo']", "Unknown algorithm 'trpo'"),
        (b"[[known]]\nclause = 'sync.periods'\nreason = 'x'", "did you mean 'sync.period'"),
        (b"[[known]]\nclause = 'sync.period'", "sync.period needs a `reason`"),
        (b"[[known]]\nclause = 'sync.period'\nreasons = 'x'", "did you mean 'reason'"),
        (b"[[known]]\nclause = 'sync.period'\nreason = 'x'\nalgorithms = 'ppo'", "not ppo"),
        (b"[known]\nclause = 'sync.period'\nreason = 'x'", r"\[\[known\]\]"),
        (b"[dialect.sac]\ncritic-los = 'mse'", "did you mean 'critic-loss'"),
        (b"[dialect.sac]\ncritic-loss = 'hubert'", "did you mean 'huber'"),
        ("seed = 1\n# café au lait".encode("cp1252"), "line 2: not UTF-8"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
        pytest.param(b"#" * (MAX_SETTINGS_BYTES + 1), "over the limit of 1 MiB", id="too large"),
        pytest.param(b"seed = " + b"[" * 5000, "not valid TOML", id="too deep"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(content, message):
    Path("rlconform.toml").write_bytes(content)
    with pytest.raises(UsageError, match=rf"rlconform\.toml.*{message}"):
        load_settings()


def test_two_sets_of_settings_in_one_folder_are_ambiguous():
    Path("rlconform.toml").write_text(CLEAN)
    Path("pyproject.toml").write_text("[tool.ruff]")
    assert load_settings().time_limit == 5
    Path("pyproject.toml").write_text(IN_PYPROJECT)
    with pytest.raises(UsageError, match="keep one"):
        load_settings()


def test_the_search_stops_at_the_root_of_the_repository(project):
    (project.parent / "rlconform.toml").write_text("seed = 5")
    assert load_settings().seed == 0


def test_a_built_in_subject_brings_its_known_failures_unless_a_file_is_named():
    Path("empty.toml").touch()
    assert "sync.period" in [known.clause for known in load_settings(subject="SB3").known]
    assert not load_settings(subject="reference").known
    assert not load_settings("empty.toml", subject="sb3").known


def test_a_projects_known_failures_are_not_held_against_a_built_in_subject():
    Path("rlconform.toml").write_text('subject = "adapter.py:Agent"\n' + CLEAN)
    assert load_settings().known and load_settings(subject="./adapter.py:Agent").known
    other = load_settings(subject="reference")
    assert (other.known, other.dialect, other.time_limit) == ((), {}, 5)


@pytest.mark.parametrize(
    "path",
    sorted(Path(__file__).parents[2].glob("conformance/subjects/*/rlconform.toml")),
    ids=lambda path: path.parent.name,
)
def test_shipped_settings_are_valid_and_found(path):
    assert load_settings(subject=path.parent.name).known == load_settings(path).known
