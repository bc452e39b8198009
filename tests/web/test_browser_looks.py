"""Every page can be read, light and dark, wide and narrow.

Set STEPWELL_SCREENSHOTS to a folder, and a picture of each look is saved there.
"""

import os
import re
from pathlib import Path

import pytest
from playwright.async_api import expect

from stepwell.web import pages
from tests.web import samples

FIND_FAULTS = Path(__file__).with_name("looks.js").read_text()
LOOKS = [(1280, "light"), (1280, "dark"), (320, "dark"), (320, "light")]
OPEN_DETAILS = "all => all.forEach(details => details.open = true)"
OPENERS = {
    "sheet": "main [popovertarget]:visible",
    "dialog": "[data-confirm] button:visible, #matching [data-change=delete]:visible",
}


@pytest.fixture
def shop(shop):
    shop.checked = samples.checked_agent(shop.app)
    return shop


async def faults_in_each_look(page, name):
    found = []
    # Resizing is slow, so the width that the page already has comes first.
    for width, scheme in sorted(LOOKS, key=lambda look: look[0] != page.viewport_size["width"]):
        if page.viewport_size["width"] != width:
            await page.set_viewport_size({"width": width, "height": 800})
        await page.emulate_media(color_scheme=scheme)
        look = f"{name} {width} {scheme}"
        found += [f"{look}: {fault}" for fault in await page.evaluate(FIND_FAULTS)]
        if folder := os.environ.get("STEPWELL_SCREENSHOTS"):
            file = Path(folder, re.sub(r"\W+", "-", look).strip("-") + ".png")
            await page.screenshot(path=file, full_page=not name.endswith(tuple(OPENERS)))
    return found


async def faults_of_page(page, name):
    await page.locator("details").evaluate_all(OPEN_DETAILS)
    found = await faults_in_each_look(page, name)
    for overlay, selector in OPENERS.items():
        if await page.locator(selector).count():
            await page.locator(selector).first.press("Enter")
            await expect(page.locator(":modal, .sheet:popover-open")).to_be_visible()
            found += await faults_in_each_look(page, f"{name} {overlay}")
            await page.keyboard.press("Escape")
    return found


def test_every_page_has_a_sample_address():
    assert {each.path for each in pages.ALL} == samples.SAMPLES.keys()
    for each in pages.ALL:
        paths = ["/" + address.partition("?")[0] for address in samples.SAMPLES[each.path]]
        assert paths, each.path
        assert all(map(each.route().path_regex.match, paths)), each.path


@pytest.mark.slow
@pytest.mark.timeout(300)  # It grows with every page.
@pytest.mark.usefixtures("failing_requests")
async def test_every_page_has_contrast_and_fits_its_width(app, shop, page, sql):
    values = await samples.fill(app, shop, sql)
    found = []
    for each in reversed(pages.ALL):  # The overview comes last, when its charts have filled.
        for index, address in enumerate(samples.SAMPLES[each.path]):
            answer = await page.goto("./" + address.format(**values))
            assert answer.ok or (index > 0 and answer.status < 500), address
            if answer.ok and each.in_path:
                # Only a page that refreshes, or checks, learns that its subject has been deleted.
                assert await page.locator("[data-live], [data-exists]").count(), address
            found += await faults_of_page(page, address or "overview")
    await page.goto("/locked/")
    found += await faults_of_page(page, "sign in")
    assert not found, "\n".join(found)

    # The measure itself notices each kind of fault.
    await page.evaluate("""() => {
        const style = (selector) => document.querySelector(selector).style;
        style("h1").opacity = 0.3;
        style("label").background = "rgb(0 0 0 / 40%)";
        style("p").whiteSpace = "nowrap";
        style("p").width = "30rem";
        style(".brand").width = "30rem";
        style(".brand").flex = "none";
    }""")
    planted = {fault.split(" has a contrast")[0] for fault in await page.evaluate(FIND_FAULTS)}
    assert planted == {"h1", "label", "html overflows sideways", "form#sign-in overflows sideways"}
