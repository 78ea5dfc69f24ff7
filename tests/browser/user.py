"""Someone at the page, with a mouse or with fingers."""

import re

from playwright.sync_api import expect

from tests.examples.drawings import strokes

expect.set_options(timeout=30_000)


class User:
    def __init__(self, page, touch):
        self.page, self.touch = page, touch
        self._devtools = page.context.new_cdp_session(page)  # Playwright itself can only tap

    def press(self, selector):
        button = self.page.locator(selector)
        button.tap() if self.touch else button.click()

    def sees(self, selector, pattern):
        expect(self.page.locator(selector)).to_contain_text(re.compile(pattern))
        return self.page.inner_text(selector)

    def sees_on_screen(self, selector, shown=True):
        found = expect(self.page.locator(selector))
        found.to_be_in_viewport(ratio=0.99) if shown else found.to_be_hidden()

    def figure(self, name):
        return float(self.sees(f"#{name}", r"\d").rstrip("%"))

    def on_pad(self, points):
        """From the pad's coordinates to the screen's."""
        self.page.locator("#pad").scroll_into_view_if_needed()
        box = self.page.locator("#pad").bounding_box()
        scale = box["width"] / 256
        return [{"x": box["x"] + x * scale, "y": box["y"] + y * scale} for x, y in points]

    def fingers(self, event, *points):
        points = [{**point, "id": i} for i, point in enumerate(points)]
        self._devtools.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": points})

    def stroke(self, points):
        first, *rest = self.on_pad(points)
        if self.touch:
            self.fingers("touchStart", first)
            for point in rest:
                self.fingers("touchMove", point)
            self.fingers("touchEnd")
        else:
            self.page.mouse.move(**first)
            self.page.mouse.down()
            for point in rest:
                self.page.mouse.move(**point)
            self.page.mouse.up()

    def draw(self, name, placement="large"):
        self.press("#clear")
        for points in strokes(name, placement):
            self.stroke(points)

    def correct(self, digit):
        self.press(f"#digits button:nth-child({digit + 1})")

    def has_ink_at(self, x, y):
        script = "(pad, [x, y]) => pad.getContext('2d').getImageData(x, y, 1, 1).data[3] > 0"
        return self.page.locator("#pad").evaluate(script, [x, y])
