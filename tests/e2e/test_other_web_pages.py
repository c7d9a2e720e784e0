"""A real browser, on a page that is not skyeval's, tries the loopback listener."""

import asyncio
import os
import shutil

from aiohttp import web

from skyeval.settings.environment import Settings
from tests.support.horizon import listener

PAGE = """<body><script>
const target = "http://127.0.0.1:" + location.port;
const tries = [
  fetch(target + "/v1/traces", {method: "POST", mode: "no-cors", body: "{}"}),
  fetch(target + "/console/records", {mode: "no-cors"}),
  fetch("/v1/traces", {method: "POST", body: "{}"}),
  fetch("/console/records"),
];
Promise.allSettled(tries).then(done => document.body.textContent = "tried " + done.length);
</script>"""


async def visit(url, profile):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert browser, "this test needs Chromium on PATH"
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += [
        "--no-first-run",
        "--no-proxy-server",
        f"--user-data-dir={profile}",
        "--virtual-time-budget=5000",
    ]
    flags += ["--host-resolver-rules=MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.DEVNULL}
    process = await asyncio.create_subprocess_exec(browser, *flags, "--dump-dom", url, **pipes)
    return (await process.communicate())[0].decode()


async def test_only_skyevals_own_origin_reaches_its_handlers(tmp_path):
    reached = []

    async def private(request):
        reached.append(request.path)
        return web.Response(text="private")

    @web.middleware
    async def page(request, handler):
        """Comes before the guard, as a page does that was loaded before its name was pointed here."""
        return (
            web.Response(text=PAGE, content_type="text/html")
            if request.path == "/"
            else await handler(request)
        )

    routes = [web.post("/v1/traces", private), web.get("/console/records", private)]
    async with listener(Settings(), None, routes, before=[page]) as client:
        for host, expected in (("other.test", 0), ("127.0.0.1", 4)):
            assert "<body>tried 4" in await visit(f"http://{host}:{client.port}/", tmp_path / host)
            assert len(reached) == expected
