"""The page of `mmref label` in headless Chromium, judged by the table that it leaves."""

import csv
import itertools
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from pycocotools import mask as coco_mask

from tests.processes import free_port
from tests.serve.user import PHONE, User, table_of
from tests.stand_in import GREEN, GUESS, RED, StandIn, mask_in

A, B = [5, 5, 20, 20], [30, 8, 50, 28]
LABEL_WITH_STAND_IN = (
    "import sys, mmref.apis.loading, tests.stand_in; from mmref.cli.main import main;"
    "mmref.apis.loading.load = lambda *_, **__: tests.stand_in.StandIn(); sys.exit(main())"
)


@pytest.fixture
def url(serve, folder):
    return serve(StandIn(), folder=folder).base_url


@pytest.fixture
def user(visit, url):
    return User(visit(url))


@pytest.fixture
def saved(folder):
    def read(user):
        user.settle()
        return table_of(folder / "labels.csv")

    return read


def rows_of(folder):
    return list(csv.DictReader((folder / "labels.csv").read_text("utf-8-sig").splitlines()))


def test_each_box_and_text_is_a_label_that_only_its_own_edits_change(user, saved):
    for text, box in (("frist", A), ("second", B)):
        user.drag(box)
        user.page.keyboard.type(f"{text}\n")
    assert saved(user) == [("1.png", "frist", [A]), ("1.png", "second", [B])]

    user.open("frist")
    user.ask("first")
    both = [("1.png", "first", [A]), ("1.png", "second", [B])]
    assert saved(user) == both

    for _ in range(2):  # With the label open, and then closed.
        user.page.mouse.click(*user.on_screen((7, 7))[0])
        assert saved(user) == both
        user.press("Enter")

    user.page.get_by_role("button", name="Delete first").dblclick()
    assert saved(user) == both[1:]
    user.click("Undo")
    assert saved(user) == both

    user.drag((2, 30, 12, 60))  # Past the photo's edge.
    user.page.keyboard.type("third")
    user.click("Next photo")
    assert saved(user) == [*both, ("1.png", "third", [[2, 30, 12, 48]])]
    expect(user.field).to_have_value("")


def test_a_text_that_is_too_long_is_refused_as_it_is_typed(user, saved):
    user.label("cup", A)
    user.open("cup")
    user.ask("word " * 129)
    expect(user.page.get_by_role("alert")).to_contain_text("129 words; the limit is 128")
    user.press("Enter")
    assert saved(user) == [("1.png", "cup", [A])]
    user.ask("word " * 128)
    expect(user.page.get_by_role("alert")).to_be_hidden()
    assert saved(user) == [("1.png", " ".join(["word"] * 128), [A])]


def test_a_stale_answer_is_never_saved(user, saved):
    user.ask("red one")
    held = []
    user.page.route("**/ground", lambda route: held.append(route))
    with user.page.expect_request("**/ground"):
        user.field.fill("green")
    user.page.get_by_role("button", name="Take answer 1").click(force=True)
    user.page.locator(".runners-up .tag").first.click()
    for key in ("Alt+2", "ArrowDown", "Enter"):
        user.page.keyboard.press(key)
    user.page.unroute("**/ground")
    assert saved(user) == [("1.png", "green", [[*GREEN[0]]])]


def test_two_tabs_keep_each_others_work(visit, url, user, saved):
    user.label("cup", A)
    user.settle()
    other = User(visit(url, beside=user.page))
    other.page.route("**/overview*", lambda route: None)  # It hears nothing of the first tab.
    user.label("from the first", B)
    user.open("cup")
    user.ask("mug")
    user.settle()
    other.open("cup")
    other.drag((20, 20, 24, 26))
    other.press("Enter")
    other.label("from the second", (2, 30, 12, 40))
    assert saved(other) == [
        ("1.png", "from the first", [B]),
        ("1.png", "from the second", [[2, 30, 12, 40]]),
        ("1.png", "mug", [[5, 5, 24, 26]]),
    ]
    user.press("Enter")
    expect(user.page.locator("#labels li")).to_have_count(3)
    user.open("from the first")
    user.ask("jug")
    user.settle()
    other.open("from the first")
    other.ask("vase")
    assert [text for _, text, boxes in saved(other) if boxes == [B]] == ["jug", "vase"]


def test_a_reload_leaves_everything_as_it_was(user, saved):
    user.drag(B)  # It has no words yet.
    user.press("PageDown")
    user.label("cup", A)
    user.ask("green")
    user.settle()
    before = user.page.locator("main").aria_snapshot()
    user.reload()
    assert user.page.locator("main").aria_snapshot() == before
    assert "1.png: 0 labels" in before and before.index("2.png: 1 label") < before.index("10.png")
    user.click("Undo")
    user.click("Previous photo")
    user.ask("jug")
    assert saved(user) == [("1.png", "jug", [B])]


def test_a_dropped_folder_brings_its_photos_and_labels(user, saved, folder, tmp_path):
    (more := tmp_path / "day 2/deep").mkdir(parents=True)
    shutil.copy(folder / "2.png", more / "copy.png")
    (more / "1.png").write_bytes((folder / "1.png").read_bytes() + b"other")
    (more / "readme.txt").touch()
    rows = "image;text;x;y;w;h\ndeep/1.png;new;5;5;15;15\ndeep/copy.png;known;30;8;20;20\n"
    (more.parent / "boxes.csv").write_text(rows)
    for _ in range(2):
        user.drop(more.parent)
        assert saved(user) == [("2.png", "known", [B]), ("day 2/deep/1.png", "new", [A])]
        user.ask("x")
    expect(user.page.locator("#progress")).to_have_text("2 of 4 photos labelled")

    (tmp_path / "one.csv").write_text("image,text,x,y,w,h\n1.png,off,99,1,5,5\n1.png,on,5,5,15,15")
    user.drop(tmp_path / "one.csv")
    expect(user.page.get_by_role("alert")).to_contain_text("wholly outside")
    assert saved(user)[0] == ("1.png", "on", [A])


def test_on_a_phone_a_swipe_scrolls_and_only_the_tool_draws(visit, url, saved):
    user = User(visit(url, **PHONE))
    user.page.get_by_role("button", name="Draw", exact=True).tap()
    user.swipe((8, 4, 56, 44))
    user.ask("zebra")
    assert saved(user) == [("1.png", "zebra", [[8, 4, 56, 44]])]
    user.swipe((30, 40, 30, 10))
    user.page.wait_for_function("() => scrollY > 0")
    assert saved(user) == [("1.png", "zebra", [[8, 4, 56, 44]])]
    assert user.page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_keys_keep_runners_up_sets_absence_and_masks(user, saved, folder):
    for text, *keys in [
        ("red", "Enter"),
        ("red one", "Alt+2"),
        ("one red", "ArrowDown", "Alt+Shift+3", "Enter"),
        ("green thing", "Alt+0"),
        ("green", "Shift+Enter", "Alt+Enter"),
        ("the same", "Enter"),
    ]:
        user.ask(text)
        user.press(*keys)
    assert saved(user) == [
        ("1.png", "green", [[*GREEN[0]]]),
        ("1.png", "green thing", []),
        ("1.png", "one red", [[*GUESS], [*RED[1]]]),
        ("1.png", "red", [[*RED[0]], [*RED[1]]]),
        ("1.png", "red one", [[*RED[1]]]),
        ("2.png", "green", [[*GREEN[0]]]),
        ("2.png", "the same", [[*GREEN[0]]]),
    ]

    def mask():
        user.settle()
        return coco_mask.decode(json.loads(rows_of(folder)[-1]["mask"])).astype(bool)

    user.page.get_by_label("Masks").check()
    user.label("holed", RED[0])
    assert np.array_equal(mask(), whole := mask_in(RED[0]))
    user.open("holed")
    user.page.get_by_label("Brush size").fill("40")
    user.click("Erase mask")
    user.drag((6, 26, 22, 26))
    user.sees(
        *[
            ("green", "30, 30, 50, 44"),
            ("the same", "30, 30, 50, 44"),
            ("holed", "4, 6, 24, 30 · mask"),
        ]
    )
    assert not mask()[25:27, 6:22].any() and np.array_equal(mask()[:22], whole[:22])
    user.click("Undo")
    assert np.array_equal(mask(), whole)


def test_sentences_run_over_the_folder_and_the_least_sure_are_reviewed_first(user, saved, folder):
    user.label("green", A)
    user.page.get_by_text("Run sentences over the folder").click()
    user.page.get_by_label("Sentences", exact=True).fill("green\nred one\n\nblue")
    user.click("Run on all photos")
    user.click("Review 8 answers")
    assert [(x["text"], x["doubt"]) for x in rows_of(folder) if x["image"] == "2.png"] == [
        ("green", "0.3"),
        ("red one", "0.4"),
        ("blue", "0.01"),
    ]
    user.settle()
    user.press("Enter", "2", "Control+z", "0", "Delete")
    expect(user.field).to_have_value("green")
    user.drag(A)
    user.drag(B)
    user.press("Escape")
    user.click("Discard")
    assert saved(user) == [
        ("1.png", "green", [A]),
        ("1.png", "red one", [[*RED[0]]]),
        ("2.png", "green", [B]),
        ("2.png", "red one", []),
    ]
    assert not any(row["doubt"] for row in rows_of(folder))


class Command:
    """`mmref label` in a process that can be killed."""

    def __init__(self, folder):
        self.port, self.folder = free_port(), folder
        self.start()

    def start(self):
        arguments = ["label", self.folder, "--port", str(self.port)]
        self.process = subprocess.Popen(
            [sys.executable, "-c", LABEL_WITH_STAND_IN, *arguments],
            stderr=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
        )
        assert "Labelling" in self.process.stderr.readline()

    def kill(self):
        with self.process:
            self.process.kill()


@pytest.fixture
def command(folder):
    yield (command := Command(folder))
    command.kill()


def test_any_sequence_leaves_the_table_that_a_simple_model_predicts(visit, command, folder, saved):
    """The model is a list of all the states so far, each a dict from (photo, text) to boxes."""
    rng, numbers = random.Random(0), itertools.count()
    user = User(visit(f"http://127.0.0.1:{command.port}"))
    states, now, outside = [{}], 0, []

    def box():
        x, y = rng.randrange(2, 40), rng.randrange(8, 28)
        return [x, y, x + rng.randrange(10, 20), y + rng.randrange(10, 18)]

    def edit():
        """Make one change on the page, and give the state that it should lead to."""
        state, photo = dict(states[now]), user.page.locator("#name").text_content()
        text, own = f"text {next(numbers)}", [key for key in state if key[0] == photo]
        kind = rng.choice(["draw", "absent", *["rename", "redraw", "add", "delete"] * bool(own)])
        if kind == "draw":
            user.label(text, drawn := box())
            return state | {(photo, text): [drawn]}
        if kind == "absent":
            user.ask(text)
            user.press("Alt+0")
            return state | {(photo, text): []}
        boxes = state.pop(key := rng.choice(own))
        if kind == "delete":
            user.page.get_by_role("button", name=f"Delete {key[1]}", exact=True).press("Enter")
            return state
        user.open(key[1])
        if kind == "rename":
            user.ask(text)
            state[photo, text] = boxes
        else:
            if boxes:
                user.click("Add object" if kind == "add" else "Redraw")
            user.drag(drawn := box())
            state[key] = sorted([*boxes * (kind == "add"), drawn])
        user.press("Enter")
        return state

    actions = (
        ["edit"] * 18 + ["undo"] * 8 + ["redo", "move"] * 4 + ["reload", "kill", "outside"] * 3
    )
    for action in rng.sample(actions, len(actions)):
        if action in ("edit", "kill"):
            states, now = [*states[: now + 1], edit()], now + 1
        if action == "kill":  # That edit may be on its way, and the next has to wait.
            command.kill()
            table_of(folder / "labels.csv")
            states, now = [*states, edit()], now + 1
            expect(user.page.locator("#saved")).to_have_text("Not saved")
            command.start()
            user.page.reload() if rng.random() < 0.5 else user.settle()
        elif action in ("undo", "redo"):
            now = max(now - 1, 0) if action == "undo" else min(now + 1, len(states) - 1)
            user.press("Control+z" if action == "undo" else "Control+y")
        elif action == "move":
            user.press(rng.choice(["PageDown", "PageUp"]))
        elif action == "reload":
            user.page.reload()
        elif action == "outside" and (folder / "labels.csv").exists():
            outside.append(("2.png", f"outside {next(numbers)}", [box()]))
            with (folder / "labels.csv").open("a") as file:
                print(*outside[-1][:2], *outside[-1][2][0], sep=",", file=file)
        assert saved(user) == sorted([*outside, *((*key, x) for key, x in states[now].items())])
    expect(user.page.get_by_role("alert")).to_be_hidden()
