import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from mmref import MMRefError
from mmref.structures.geometry import box_iou
from tests.video.clips import SIZE, ColourFinder, crossing, painted, square

LEFT = "the red one on the left"


def followed(frames, text=LEFT, finder=None, **options):
    return [answer for (answer,) in (finder or ColourFinder()).track(frames, text, **options)]


def are_right(answers, boxes):
    return [
        x.box is not None and box_iou(x.box, y) >= 0.5 for x, y in zip(answers, boxes, strict=True)
    ]


@pytest.mark.parametrize("finds_sets", [False, True])
@pytest.mark.parametrize("motion", [(40, 0, 1), (20, 0, 1), (60, 30, 1), (50, 0, 0), (50, 0, -0.3)])
def test_the_left_one_stays_itself_after_it_passes_its_double(finds_sets, motion):
    boxes, finder = crossing(*motion), ColourFinder(finds_sets)
    frames, own = list(map(painted, boxes)), [pair[0] for pair in boxes]
    assert all(are_right(followed(frames, finder=finder), own))
    assert finder.groundings <= len(frames) / 3
    assert not are_right(finder.ground(frames[-1], LEFT), own[-1:])[0]


@pytest.mark.parametrize("turns_back", [False, True])
def test_a_hidden_object_has_no_box_and_is_not_swapped_for_its_double(turns_back):
    places = [10 + 3 * (min(n, 50 - n) if turns_back else n) for n in range(50)]
    boxes, double = [square(x, 20) for x in places], square(30, 90)
    answers = followed(painted([box, double], wall=(70, 0, 120, 60)) for box in boxes)
    hidden = [x for x, box in zip(answers, boxes, strict=True) if box[0] >= 70 and box[2] <= 120]
    assert len(hidden) > 5 and all(x.box is None and not x.objects for x in hidden)
    assert all(are_right(answers[:10] + answers[-8:], boxes[:10] + boxes[-8:]))
    assert {found.id for x in answers for found in x.objects} == {0}


@pytest.mark.parametrize("finds_sets", [False, True])
def test_an_object_is_taken_up_when_it_enters_and_let_go_when_it_leaves(finds_sets):
    boxes = [square(-70 + 4 * n, 60) for n in range(75)]
    answers = followed(map(painted, boxes), "red", ColourFinder(finds_sets))
    assert not finds_sets or all(x.box is None for x in answers[:11])
    assert all(are_right(answers[24:58], boxes[24:58]))
    assert all(x.box is None for x in answers[66:])


def test_a_set_keeps_its_ids_and_takes_in_a_newcomer():
    boxes = [(*pair, square(200 - 2 * n, 100)) for n, pair in enumerate(crossing(50, 20))]
    answers = followed(map(painted, boxes), "the red ones")
    assert [found.id for found in answers[0].objects] == [0, 1]
    last = answers[-1].to_json()["objects"]
    assert [found["id"] for found in last] == [0, 1, 2]
    assert (box_iou([found["box"] for found in last], boxes[-1]) > 0.7).all()


def test_find_all_follows_one_object_after_another_and_forgets_those_that_left():
    frames = [painted([square(-24 + 6 * (n % 45), 10 + 40 * (n // 45))]) for n in range(135)]
    tracker = ColourFinder().tracker("red", find_all=True)
    answers = [tracker.update(frame)[0] for frame in frames]
    assert [len(answers[n].objects) for n in (20, 65, 110)] == [1, 1, 1]
    assert len(tracker._referents[0].meant) <= 2


def test_an_object_is_kept_when_the_light_changes():
    boxes = [square(10 + 3 * n, 50) for n in range(40)]
    frames = (painted([box]) * (0.7 if n > 12 else 1) for n, box in enumerate(boxes))
    assert all(are_right(followed(frame.astype(np.uint8) for frame in frames), boxes))


def test_a_wrong_first_answer_gives_way_to_a_much_surer_one():
    finder, boxes = ColourFinder(), [square(20, 20), square(120, 80)]
    tracker, finder.sureness = finder.tracker("red"), 0.35
    for _ in range(10):
        assert are_right(tracker.update(painted(boxes[:1])), boxes[:1]) == [True]
    finder.sureness = 0.9
    *_, answers = (tracker.update(painted(boxes[1:], boxes[:1])) for _ in range(8))
    assert are_right(answers, boxes[1:]) == [True]


def test_a_passing_mistake_of_the_model_is_taken_back():
    finder, frame = ColourFinder(), painted([square(50, 50)])
    tracker, boxes = finder.tracker("red"), []
    for finder.sureness in [0.55, *[0.02] * 9]:
        boxes.append(tracker.update(frame)[0].box)
    assert boxes[0] and not boxes[-1]


def test_min_score_leaves_out_weak_objects_and_zero_gives_the_guess():
    finder, frames = ColourFinder(), [painted([square(50, 50)])] * 3
    assert not any(x.box for x in followed(frames, finder=finder, min_score=0.95))
    finder.sureness = 0.1
    assert not any(x.box for x in followed(frames, finder=finder))
    assert all(x.box and not x.objects for x in followed(frames, finder=finder, min_score=0))


def test_each_text_is_followed_on_its_own_and_an_unknown_one_gets_no_box():
    boxes = crossing(30)
    frames = (painted([red], [green]) for red, green in boxes)
    *_, (red, green, unknown) = ColourFinder().track(frames, ["red", "green", "zebra"])
    assert all(are_right([red, green], boxes[-1]))
    assert (unknown.box, unknown.unknown_words) == (None, ("zebra",))


def test_dropped_frames_are_allowed_for():
    boxes, tracker = crossing(70), ColourFinder().tracker(LEFT)
    numbers = [n for n in range(70) if n % 12 < 6]
    answers = [tracker.update(painted(boxes[n]), n)[0] for n in numbers]
    assert all(are_right(answers, [boxes[n][0] for n in numbers]))


def test_frames_may_share_a_buffer_or_change_their_form_and_size():
    boxes, buffer = crossing(24), painted()

    def frames():
        for number, pair in enumerate(boxes):
            buffer[:] = painted(pair)
            yield buffer if number < 8 else Image.fromarray(buffer).resize(np.multiply(SIZE, 3))

    assert all(
        are_right(followed(frames()), [x * (1 if n < 8 else 3) for n, (x, _) in enumerate(boxes)])
    )


def test_a_video_and_a_folder_give_their_frames_in_order(tmp_path):
    boxes = crossing(24)
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, SIZE)
    for number, frame in enumerate(map(painted, boxes)):
        video.write(frame[..., ::-1])
        Image.fromarray(frame).save(tmp_path / f"frame{number}.png")
    video.release()
    for source in (tmp_path, str(tmp_path / "a.avi")):
        assert all(are_right(followed(source), [pair[0] for pair in boxes]))


def test_every_frame_has_the_mask_of_its_own_box():
    frames = [painted([square(2 + n, 10)]) for n in range(5)]
    for answer in followed(frames, masks=True):
        (found,) = answer.objects
        assert (found.id, found.mask.any()) == (0, True)


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (300, 3)])
def test_frames_of_any_size_are_tracked(model, size):
    noise = np.random.default_rng(0).integers(256, size=(8, *size, 3), dtype=np.uint8)
    assert followed(noise, "the red shape", model)[0].box


def test_memory_does_not_grow_with_the_frames():
    tracker, frames = ColourFinder().tracker(LEFT), list(map(painted, crossing(20)))
    sizes = []
    for _ in range(4):
        for frame in frames + frames[::-1]:
            tracker.update(frame)
        sizes.append(len(pickle.dumps(tracker._referents)))
    assert sizes[-1] <= 1.5 * sizes[0]


def test_misuse_is_named():
    for options in ({"every": 0}, {"every": 2.5}, {"min_score": "high"}):
        with pytest.raises(MMRefError, match=next(iter(options))):
            ColourFinder().track([], LEFT, **options)
    for frames, cause in ("gone.mp4", "does not exist"), ([painted() / 255], "must be uint8"):
        with pytest.raises(MMRefError, match=cause):
            followed(frames)


def test_an_export_tracks_without_torch(exported, model, scene):
    script = (
        "import sys; sys.modules['torch'] = None; import mmref;"
        "*_, (answer,) = mmref.load(sys.argv[1], exact=True).track([sys.argv[2]] * 8, sys.argv[3]);"
        "print(*answer.box)"
    )
    arguments = [sys.executable, "-c", script, exported, scene, "the leftmost shape"]
    box = np.array(subprocess.check_output(arguments).split(), float)
    assert box == pytest.approx(model.ground(scene, arguments[-1])[0].box, abs=1.5)
