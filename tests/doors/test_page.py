"""The scoreboard in a real browser."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from rlconform.results import Fingerprint, Gate, Result, Speed
from rlconform.spec import ALGORITHMS, CLAUSES, clauses_for

MARKUP = '"></script><img src=x onerror="document.title=1"><b>'
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,900"
)
# The lowest WCAG contrast ratio of any visible text against what is behind it.
LOWEST_CONTRAST = """
const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
const linear = (c) => (c /= 255) <= 0.03928 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4;
const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
const behind = (element) => {
  const colour = channels(getComputedStyle(element).backgroundColor);
  return colour[3] === 0 ? behind(element.parentElement) : colour;
};
return Math.min(...[...document.querySelectorAll("body *")]
  .filter((element) => element.checkVisibility() && element.firstChild?.data?.trim())
  .map((element) => luminance(channels(getComputedStyle(element).color)) / luminance(behind(element)))
  .map((ratio) => Math.max(ratio, 1 / ratio)));
"""


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def page(browser, cli, results_file, project):
    results_file(
        "alpha",
        {
            "target.bellman": "pass",
            "target.truncation": {
                "verdict": "fail",
                "diagnosis": "A merged flag.",
                "location": "At train.py:2.",
            },
            "sync.period": {"verdict": "known", "reason": "ticket 12"},
            "sync.polyak": "error",
            "sync.initial": "unexplained",
            "sync.separate": {"verdict": "pass", "stale": True},
            "data.fresh-batch": {"verdict": "fail", "level": "should"},
            "state.device": "unchecked",
        },
        Result(algorithm="ppo", clause="ppo.clip", level="must", verdict="pass", message="fine"),
        Fingerprint(algorithm="sac", values={"gamma": 0.99}, dialect={"critic-loss": "huber"}),
    )
    gate = Gate(
        algorithm="sac",
        task="Hopper-v5",
        verdict="pass",
        returns=[900, 950, None],
        iqm=925,
        interval=(900, 950),
        confidence=0.95,
        threshold=400,
        curves=[[(0, 0), (100, 900)], [(0, 0), (100, 950)], [(0, 0)]],
        cpu_seconds=21,
    )
    results_file("alpha-gate", {}, gate, subject="alpha", command="gate")
    results_file("cut", {"target.bellman": "pass", "target.truncation": "pass"}, complete=False)
    results_file("gone", absent="not installed")
    results_file(
        "marked", {"target.bellman": {"verdict": "pass", "message": MARKUP}}, subject=MARKUP, notes=(MARKUP,)
    )
    results_file(
        "speed",
        {},
        Speed(benchmark="updates", implementation="fast", baseline="SB3", ratio=23.0),
        command="benchmark",
    )
    assert cli("report", ".", "--html", "page.html").exit_code == 0
    browser.get((project / "page.html").as_uri())
    return browser


def texts(page, selector):
    return [
        element.text for element in page.find_elements(By.CSS_SELECTOR, selector) if element.is_displayed()
    ]


@contextmanager
def window(page, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        yield
    finally:
        page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def shown_clauses(page):
    return texts(page, "tr[data-clause] th > button code")


def test_the_page_is_self_contained_and_markup_stays_text(page):
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert page.get_log("browser") == []
    assert (page.title, page.find_elements(By.TAG_NAME, "img")) == ("rlconform scoreboard", [])
    assert MARKUP in texts(page, "#overview tbody th")
    page.find_elements(By.CSS_SELECTOR, "[data-clause='target.bellman'] td > button")[-1].click()
    assert texts(page, ":popover-open h3")[0].startswith(f"{MARKUP} · SAC · target.bellman\n")
    assert page.find_elements(By.TAG_NAME, "img") == []


def test_filters_narrow_the_matrix(page):
    assert len(shown_clauses(page)) == 9
    page.find_element(By.XPATH, "//label[.='PPO']").click()
    assert shown_clauses(page) == ["ppo.clip"]
    page.find_element(By.XPATH, "//label[.='All']").click()
    Select(page.find_element(By.NAME, "show")).select_by_value("problem")
    page.find_element(By.NAME, "text").send_keys("TARGET.", Keys.ENTER)
    assert shown_clauses(page) == ["target.truncation"]
    Select(page.find_element(By.NAME, "library")).select_by_value("cut")
    assert (shown_clauses(page), texts(page, "output")) == ([], ["No clause matches"])


def test_a_link_sets_the_filters(page):
    page.get(f"{page.current_url}?algorithm=sac&show=unchecked&library=nobody&other=1")
    assert shown_clauses(page)[-1] == "state.device" and "target.bellman" not in shown_clauses(page)


def test_a_cell_opens_its_evidence_from_the_keyboard(page):
    assert texts(page, ":popover-open") == []
    page.find_element(
        By.CSS_SELECTOR, "[data-clause='target.truncation'] [data-library=alpha] button"
    ).send_keys(Keys.ENTER)
    assert texts(page, ":popover-open p")[1:] == [
        "evidence of target.truncation",
        "A merged flag.",
        "At train.py:2.",
    ]
    page.switch_to.active_element.send_keys(Keys.ESCAPE)
    assert texts(page, ":popover-open") == []


def test_absent_and_incomplete_runs_are_marked(page):
    rows = {text.split()[0]: text for text in texts(page, "#overview tbody tr")}
    assert "absent not installed" in rows["gone"] and "✓" not in rows["gone"]
    assert "incomplete" in rows["cut"] and "incomplete" not in rows["alpha"]


def test_dialects_gates_and_speed_are_drawn(page):
    assert "huber" in texts(page, "#dialects td")
    assert "IQM 925 (95% interval 900 to 950) over 3 seeds, 1 crashed or diverged" in texts(page, "#gates td")
    chart, interval = (page.find_element(By.CSS_SELECTOR, name).rect for name in (".returns", ".interval"))
    assert (interval["x"] - chart["x"]) / chart["width"] == pytest.approx(900 / 950, abs=0.01)
    assert len(page.find_elements(By.CSS_SELECTOR, ".curves polyline")) == 3 + 1
    assert "23×" in texts(page, "#speed td")


def test_it_is_legible_in_light_and_dark_and_without_colour(page):
    assert len(set(texts(page, "[data-library=alpha] > .mark"))) == 8
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        )
        backgrounds.add(page.find_element(By.TAG_NAME, "body").value_of_css_property("background-color"))
        assert page.execute_script(LOWEST_CONTRAST) >= 4.5
    assert len(backgrounds) == 2


def test_only_tables_scroll_sideways_on_a_phone(page):
    with window(page, 390):
        assert page.execute_script("return document.documentElement.scrollWidth") <= 390


REVIEW = """
[lib]
version = "1.2"
source = "https://localhost/lib/"
reproductions = "scripts/"
lacks = ["crr"]
defect = [
  { script = "delay.py", grade = "cosmetic", at = "lib/td3.py:7", words = "The `<b>` is lost." },
  { script = "period.py", grade = "defaults", at = "lib/sac.py:3", words = "The period is ignored." },
  { script = "old/reset.py", grade = "unpinned", at = "lib/sac.py:9", words = "Not on its pins." },
  { script = "mended.py", grade = "defaults", at = "lib/sac.py:1", words = "No longer seen." },
]
"""


@pytest.fixture
def reviewed(browser, cli, results_file, project):
    cites = {
        "state.resume": "delay",
        "sync.period": "period",
        "sync.polyak": "period",
        "data.autoreset": "reset",
    }
    verdicts = {clause: {"verdict": "known", "reason": f"See {name}.py."} for clause, name in cites.items()}
    verdicts |= {"target.bellman": "pass", "target.terminal": "fail", "optim.clip": "unchecked"}
    probed = Fingerprint(algorithm="sac", values={"gamma": 0.83}, dialect={"critic-loss": "mse"})
    results_file("a", verdicts, probed, subject="lib", versions={"lib": "1.2"}, date="2031-05-17")
    results_file("b", verdicts, subject="lib", versions={"lib": "1.3"})
    own = Fingerprint(algorithm="ppo", values={"gamma": 0.99})
    results_file("script", {"ppo.clip": "pass"}, own, algorithm="ppo", command="audit")
    results_file("offline", {"crr.loss": "pass"}, algorithm="crr")
    gates = [Gate(algorithm="sac", task="t", verdict="pass", returns=[1.0])]
    results_file("gate", {}, *gates, subject="lib", versions={"lib": "1.2"}, command="gate")
    results_file(
        "no seed", {}, Gate(algorithm="sac", task="u", verdict="inconclusive", returns=[]), command="gate"
    )
    (project / "review.toml").write_text(REVIEW)
    assert cli("report", ".", "--html", "page.html", "--review", "review.toml").exit_code == 0
    browser.get((project / "page.html").as_uri())
    return browser


def test_a_library_leads_with_each_defect_once_by_grade_and_linked(reviewed):
    first = reviewed.find_element(By.CSS_SELECTOR, "main > :first-child article")
    assert texts(first, "dt") == ["Not graded", "Hits the defaults", "Cosmetic", "Outside its pins"]
    assert texts(first, "li")[1:3] == [
        "SAC. The period is ignored.\nsync.polyak, sync.period · reproduction · sac.py:3",
        "SAC. The <b> is lost.\nstate.resume · reproduction · td3.py:7",
    ]
    links = [link.get_dom_attribute("href") for link in first.find_elements(By.TAG_NAME, "a")]
    assert links[:2] == ["scripts/period.py", "https://localhost/lib/lib/sac.py#L3"] and len(links) == 6
    depth = f"6 of {len(clauses_for('sac'))} clauses"
    assert all(each in first.text for each in ("judged 2031-05-17", depth, "SAC gate: pass"))


def test_a_review_holds_only_for_its_version_and_sets_aside_what_it_does_not_count(reviewed):
    assert texts(reviewed, "article:nth-child(2) dt") == ["Not graded"]
    assert texts(reviewed, "[data-clause='data.autoreset'] td > .mark") == ["≈", "◆"]
    rows = reviewed.find_elements(By.CSS_SELECTOR, "#overview tbody tr")[:2]
    cells = [[td.get_property("textContent") for td in row.find_elements(By.TAG_NAME, "td")] for row in rows]
    assert [row[1:] for row in cells] == [["not judged", "has none"], ["not judged", "not judged"]]


def test_the_page_shows_no_setting_of_the_probe_and_no_empty_chart(reviewed):
    assert texts(reviewed, "#settings td") == ["gamma=0.99"] and "0.83" not in reviewed.page_source
    assert texts(reviewed, "#gates caption") == ["SAC on t"]
    assert reviewed.execute_script(LOWEST_CONTRAST) >= 4.5


@pytest.mark.parametrize(
    ("old", "new"), [("https://", "javascript:"), ("cosmetic", "slight"), ("py:7", "py")]
)
def test_a_bad_review_is_refused(cli, results_file, project, old, new):
    (project / "review.toml").write_text(REVIEW.replace(old, new))
    outcome = cli("report", results_file("run"), "--html", "page.html", "--review", "review.toml")
    assert outcome.exit_code == 2 and "review.toml is not a valid review" in outcome.output


@pytest.fixture
def crowded(browser, cli, results_file, project):
    """A library with every algorithm, and one that was audited under several settings."""
    everything = [
        Result(algorithm=algorithm, clause=clause.id, level=clause.level, verdict="pass", message="fine")
        for algorithm in ALGORITHMS
        for clause in clauses_for(algorithm)
    ]
    results_file("all", {}, *everything)
    known = {"verdict": "known", "reason": "See period.py."}
    for name, verdict, variant in (("x", "pass", "mean"), ("y", "pass", "sum"), ("z", known, "sum")):
        seen = Fingerprint(algorithm="grpo", values={"group_size": 4}, dialect={"normaliser": variant})
        run = {"subject": "lib", "versions": {"lib": "1.2"}, "command": "audit", "notes": (f"{name}.py",)}
        results_file(name, {"token.context": verdict, "mask.outside": "pass"}, seen, algorithm="grpo", **run)
    (project / "review.toml").write_text(REVIEW)
    assert cli("report", ".", "--html", "page.html", "--review", "review.toml").exit_code == 0
    browser.get((project / "page.html").as_uri())
    return browser


@pytest.mark.parametrize("width", [1280, 1240, 800, 390])
def test_every_algorithm_is_in_view_without_scrolling(crowded, width):
    with window(crowded, width):
        spilling = """return [...document.querySelectorAll("#overview :is(.card, th, td)")]
          .filter((box) => box.scrollWidth > box.clientWidth).length"""
        assert crowded.execute_script(spilling) == 0
        assert len(texts(crowded, "#overview tr:first-child .judged")) == len(ALGORITHMS)
        assert texts(crowded, "#overview tr:last-child .judged") == ["◆ 1 ✓ 1"]
        assert texts(crowded, "#overview .unjudged") == ["not judged"] * (len(ALGORITHMS) - 2)


def test_a_bar_is_its_caption_out_of_the_whole_spec_and_an_audit_is_set_apart(crowded):
    bound = len(clauses_for("grpo"))
    assert texts(crowded, ".depth")[1].startswith(f"2 of {bound} clauses decided\nAudit only: 3 runs")
    fills = crowded.find_elements(By.CSS_SELECTOR, ".bar span")
    shares = [fill.rect["width"] / fill.find_element(By.XPATH, "..").rect["width"] for fill in fills]
    assert shares == pytest.approx([1, 2 / bound], abs=0.02)
    assert ["gradient" in fill.value_of_css_property("background-image") for fill in fills] == [False, True]


def test_several_audits_show_every_variant_and_which_script_failed(crowded):
    assert texts(crowded, "#dialects td[data-library=lib]") == ["mean, sum"]
    crowded.find_element(By.CSS_SELECTOR, "[data-clause='token.context'] [data-library=lib] button").click()
    told = texts(crowded, ":popover-open p")
    assert (told[0], told[3:]) == ("◆ known\nz.py", ["✓ pass\nx.py\ny.py", "evidence of token.context"])


def test_a_clause_is_stated_once_and_opens_from_any_algorithm(crowded):
    assert texts(crowded, ":popover-open") == []
    assert len(crowded.find_elements(By.CSS_SELECTOR, "#clauses h3")) == len(CLAUSES)
    crowded.find_element(By.XPATH, "//label[.='TD3']").click()
    row = crowded.find_element(By.CSS_SELECTOR, "[data-algorithm=td3] [data-clause='target.bellman']")
    for _ in range(2):
        row.find_element(By.TAG_NAME, "button").click()
        assert texts(crowded, ":popover-open :is(.close, h3)") == ["×", "target.bellman"]
        crowded.find_element(By.CSS_SELECTOR, ":popover-open .close").click()
        assert texts(crowded, ":popover-open") == []
