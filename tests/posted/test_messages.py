import time
from contextlib import closing

from pipeline.data.posted.messages import MessageStore
from pipeline.data.units import DAY


def test_a_message_keeps_its_first_time_until_it_is_confirmed_and_is_known_for_a_week(store, monkeypatch):
    with closing(MessageStore(store.name)) as one, closing(MessageStore(store.name)) as other:
        keys = [one.key("", str(number)) for number in range(600)]
        assert one.claim(dict.fromkeys(keys[1:], 5)) == dict.fromkeys(keys[1:], 5)
        assert other.claim(dict.fromkeys(keys, 9)) == dict.fromkeys(keys, 5) | {keys[0]: 9}
        other.confirm(keys[1:])
        assert one.claim(dict.fromkeys(keys, 11)) == {keys[0]: 9}

        start = time.time_ns()
        for days, expected in ((6, {}), (8, {keys[1]: 13})):
            monkeypatch.setattr(time, "time_ns", lambda days=days: start + days * DAY * 1000)
            assert one.claim({keys[1]: 13}) == expected
