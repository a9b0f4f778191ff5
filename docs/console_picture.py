"""Takes a picture of the console, in a home that has the demo's model: console_picture.py PICTURE.png"""

import os
import shutil
import sys

from playwright.sync_api import sync_playwright

from pipeline.cli.ports import free_port
from pipeline.home import home
from pipeline.orchestration.servers import Servers, module

port = free_port()
with Servers(home("logs")) as servers, sync_playwright() as playwright:
    servers.start("serve", module("pipeline.cli.main", "serve", "--port", port), os.environ)
    servers.wait_for("serve", port, "/health")
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1100, "height": 720}, device_scale_factor=1.25)
    page.goto(f"http://127.0.0.1:{port}/console/users?user=251")
    page.screenshot(path=sys.argv[1])
