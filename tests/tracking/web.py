"""A site's keys, and what its pages send."""

import time

import jwt

from pipeline.config.browser import BrowserSettings
from pipeline.data.posted.store import EventStore
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered

TOKEN, KEY, ORIGIN = "s3cret", "pk_test", "https://www.example.com"
SECRETS = {"admin_token": "adm1n", "write_key": "wr1te", "signing_secret": "0123456789abcdef" * 4}
ANONYMOUS = "0b9f4c1e-77aa-4c0e-9d55-3f2b6a1c8e90"
VISITOR = f"visitor:{ANONYMOUS}"


def bearer(credential):
    return {"authorization": f"Bearer {credential}"}


def member_token(member, secret=SECRETS["signing_secret"], algorithm="HS256", **claims):
    claims = {"sub": member, "aud": "temporec", "exp": int(time.time()) + 600} | claims
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, secret, algorithm)


def promoted(add_version, small_models):
    """Makes a champion whose items have titles, and gives its users and items."""
    log = small_models["dlda"][0].log
    add_version(titles={item: f"<b>Story {item}</b>" for item in log.items.ids})
    promote(Registered("shop", "dlda"), "1")
    return list(log.users.ids), list(log.items.ids)


def public_server(serve, segment=None, **browser):
    """Gives a client that sends the publishable key from the named site."""
    settings = BrowserSettings(**{"key": KEY, "origins": [ORIGIN]} | browser)
    http, _ = serve(TOKEN, SECRETS, browser=settings, **{"segment": segment} if segment else {})
    http.headers.update(bearer(KEY) | {"origin": ORIGIN})
    return http


def stored(*fields):
    """These fields of each stored event, in the store's order."""
    events = EventStore("shop").everything().to_pylist()
    return [tuple(event[field] for field in fields) for event in events]
