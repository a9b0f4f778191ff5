"""Takes a picture of a report's first screen: report_picture.py REPORT.html PICTURE.png"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

report, picture = sys.argv[1:]
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 900, "height": 900}, device_scale_factor=1.5)
    page.goto(Path(report).resolve().as_uri())
    scope = page.locator("p", has_text="cuts in time").first.bounding_box()
    page.screenshot(
        path=picture, clip={"x": 0, "y": 0, "width": 900, "height": scope["y"] + scope["height"] + 10}
    )
