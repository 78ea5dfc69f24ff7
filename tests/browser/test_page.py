"""The page of the online service, as people use it. `make test-browser` runs these."""

import signal

import pytest

pytestmark = pytest.mark.browser
by_touch = pytest.mark.parametrize("user", ["touch"], indirect=True)


@pytest.mark.parametrize(
    ("name", "placement"),
    [("7 steep", "large"), ("1 with a base", "large"), ("3 round", "small"), ("4 open", "large")],
)
def test_a_drawing_is_read_and_that_digit_is_explained(user, name, placement):
    user.draw(name, placement)

    user.sees("#verdict", f"Prediction: {name[0]}")
    user.sees("#why", f"Why {name[0]}")
    user.sees("#explained", f"the digit {name[0]}")


def test_a_stroke_replaces_a_sample(user):
    user.press("#sample")
    user.sees("#verdict", r"\d")

    user.stroke([(128, 20), (128, 230)])

    user.sees("#verdict", "Prediction: 1")


def hold_learning(user):
    """Keep the burst going for as long as a test needs: its requests to learn wait here."""
    held = []
    user.page.route("**/learn", lambda route: held.append(route))
    return held


def test_the_page_answers_during_the_burst_which_shows_progress_and_stops(user):
    held = hold_learning(user)
    user.press("#load")
    user.sees("#outcome", "^[1-9] of 200")

    user.draw("7 plain")

    user.sees("#verdict", "Prediction: 7")
    assert len(held) <= 3  # of the browser's six connections
    assert user.page.is_disabled("#load")
    user.press("#stop")
    user.sees("#outcome", "^[1-9] of 200.*Stopped")
    assert user.page.is_enabled("#load")


def test_corrections_are_confirmed_and_outlast_later_learning_until_a_reset(user):
    accuracy = user.figure("accuracy")
    lessons = {"1 with a flag": 7, "9 with a straight stem": 4}
    for name, digit in lessons.items():
        user.draw(name)
        user.sees("#verdict", f"Prediction: {name[0]}")
        user.correct(digit)
        user.sees(
            "#lesson", rf"Learned in \d+ steps?\. The digit {digit} went from \d+% to [89]\d%"
        )
        user.sees("#verdict", f"Prediction: {digit}")
    user.press("#load")
    user.sees("#outcome", "200 of 200.* 0 failed")

    for name, digit in lessons.items():
        user.draw(name)
        user.sees("#verdict", f"Prediction: {digit}")
    assert user.figure("accuracy") > accuracy - 2

    user.press("#reset")
    user.sees("#verdict", "Prediction: 9")
    assert (user.figure("accuracy"), user.figure("corrections")) == (accuracy, 0)


@by_touch
def test_a_stopped_server_gets_a_notice_and_the_drawing_is_read_when_it_is_back(user, server):
    user.draw("0 oval")
    user.sees("#verdict", "Prediction: 0")
    server.stop()
    try:
        user.draw("7 plain")
        user.sees_on_screen("#offline")
        user.sees("#verdict", "^Prediction$")
    finally:
        server.start()

    user.sees("#verdict", "Prediction: 7")
    user.sees_on_screen("#offline", shown=False)
    user.sees_on_screen("#error", shown=False)


def test_a_hung_server_gets_a_notice_too(user, server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        user.draw("7 plain")
        user.page.locator("#reset").scroll_into_view_if_needed()
        user.sees_on_screen("#offline")
    finally:
        server.process.send_signal(signal.SIGCONT)

    user.sees("#verdict", "Prediction: 7")


def test_a_refusal_is_shown_as_text(user):
    user.page.route("**/predict", lambda route: route.fulfill(status=503, json={"detail": "<b>"}))

    user.draw("1 bar")

    user.sees("#error", "refused /predict: <b>")
    user.sees_on_screen("#error")


@by_touch
def test_a_tap_just_after_a_quick_stroke_clears(user):
    box = user.page.locator("#clear").bounding_box()
    user.stroke([(128, y) for y in range(10, 251, 60)])

    user.fingers("touchStart", {"x": box["x"] + 20, "y": box["y"] + 20})
    user.fingers("touchEnd")

    user.page.wait_for_function("!pad.getContext('2d').getImageData(128, 128, 1, 1).data[3]")


@by_touch
def test_two_fingers_draw_one_stroke(user):
    left, right = (user.on_pad([(x, y) for y in range(30, 231, 20)]) for x in (60, 200))
    user.fingers("touchStart", left[0])
    user.fingers("touchStart", left[0], right[0])
    for points in zip(left[1:], right[1:], strict=True):
        user.fingers("touchMove", *points)
    user.fingers("touchEnd")

    user.sees("#verdict", "Prediction: 1")
    assert [user.has_ink_at(x, 130) for x in (60, 130, 200)] == [True, False, False]


@by_touch
def test_on_a_phone_the_buttons_fit_a_finger_and_the_digits_share_the_pads_screen(user):
    boxes = [button.bounding_box() for button in user.page.locator("button").all()]

    assert len(boxes) == 15
    assert min(min(box["width"], box["height"]) for box in boxes) >= 44
    assert user.page.evaluate("document.documentElement.scrollWidth") == 360
    user.sees_on_screen("#pad")
    user.sees_on_screen("#digits")
