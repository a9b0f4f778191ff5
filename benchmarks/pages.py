"""Times pages beside one plain list: CPU time through the whole app, without a socket or a client.

Run it in a project whose champion is trained, as in: python -m benchmarks.pages home,most_read,read_next
"""

import argparse
import asyncio
import gc
import json
import time

import numpy as np

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions


async def post(app, path, body):
    """Return the CPU seconds that the request took, and its answer."""
    incoming, sent = [{"type": "http.request", "body": json.dumps(body).encode()}], []
    headers = [(b"host", b"127.0.0.1"), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": headers}

    async def receive():
        return incoming.pop() if incoming else await asyncio.Future()

    async def send(message):
        sent.append(message)

    began = time.process_time()
    await app(scope, receive, send)
    seconds = time.process_time() - began
    assert sent[0]["status"] == 200, sent
    return seconds, json.loads(sent[1]["body"])


async def measure(name, pages, visits, is_cold):
    champions = Champions(name, 1)
    champions.refresh()
    app, log = create_app(champions), champions.loaded[DEFAULT_FOR_LISTS].packaged.model.log
    latest = log.to_frame().drop_duplicates("user", keep="last").tail(visits)
    users, items = latest["user"].tolist(), iter(np.random.default_rng(0).permutation(log.items.ids))
    for user in users:  # The first requests build what all later ones use.
        await post(app, "/recommend", {"users": [user]})
    gc.collect()
    gc.freeze()  # One full collection would otherwise decide a mean.
    for page in pages:
        times, rows = [], []
        # The lists are other users', or they would leave the page's data in the processor's cache.
        others = users[::-1], np.roll(users, len(users) // 2).tolist()
        for user, item, other, third in zip(users, latest["item"], *others, strict=True):
            item = next(items) if is_cold else item
            one, _ = await post(app, "/recommend", {"users": [other]})
            body = {"user": user, "item": item, "scenarios": page.split(",")}
            whole, answer = await post(app, "/page", body)
            first, _ = await post(app, "/recommend", {"users": [third], "scenario": body["scenarios"][0]})
            times.append((one, whole, first))
            rows.append(sum(map(len, answer["lists"].values())))
        one, whole, first = np.mean(times, axis=0) * 1000
        print(f"{page}: {whole:.2f} ms for {np.mean(rows):.1f} rows, {whole / one:.2f} times {one:.2f} ms")
        print(f"  and {whole / first:.2f} times its first scenario alone, which took {first:.2f} ms")
    champions.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", help="each page's scenarios, with commas")
    parser.add_argument("--name", default="default")
    parser.add_argument("--visits", type=int, default=500, help="of the users who were seen last")
    parser.add_argument("--cold", action="store_true", help="give every page an item that no other has")
    args = parser.parse_args()
    asyncio.run(measure(args.name, args.pages, args.visits, args.cold))
