"""Stores a request's messages, each once, and tells what became of them."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.config.segment import SegmentSettings
from pipeline.data.times import latest_plausible
from pipeline.errors import InputError
from pipeline.serving.public import Forbidden
from pipeline.serving.routes.posts import checked_events, post_events
from pipeline.serving.segment.bodies import MAX_BATCH_MESSAGES, MAX_MESSAGE_BYTES
from pipeline.serving.segment.events import Record
from pipeline.serving.segment.messages import TYPES, Envelope, Message, Reader, name_of
from pipeline.serving.service import Service

OUTCOMES = ("stored", "repeat", "passed_over", "rejected")
# A caller's own words become labels of a metric, so there must be an end to them.
_MOST_NAMES, _LONGEST_NAME = 200, 60


@dataclass
class Receipt:
    outcomes: list[str]  # one for each message
    faults: dict[int, InputError | Forbidden] = field(default_factory=dict)  # by the message's index


class Intake:
    def __init__(self, service: Service, settings: SegmentSettings, has_pages: bool) -> None:
        self._service, self._reader = service, Reader(settings, has_pages)
        self._store, self._names = service.feed.messages, set[str]()

    def take(self, batch: list[Any], envelope: Envelope) -> Receipt:
        """Store the good messages, and return once they are on disk. Call it on the thread that writes."""
        receipt = Receipt(["passed_over"] * len(batch))
        messages: dict[int, Message] = {}
        for index, sent in enumerate(batch):
            try:
                if message := self._read(index, sent, envelope):
                    messages[index] = message
            except (InputError, Forbidden) as fault:
                receipt.outcomes[index], receipt.faults[index] = "rejected", fault

        first_with: dict[bytes, int] = {}
        for index, message in list(messages.items()):
            receipt.outcomes[index] = "repeat"
            if (message_id := batch[index].get("messageId")) not in (None, ""):
                # A page must not be able to use up an id that the site's server will send.
                key = self._store.key(message.user if envelope.page else "", str(message_id))
                if first_with.setdefault(key, index) != index:
                    del messages[index]
        times = self._store.claim({key: messages[index].time for key, index in first_with.items()})
        for key, index in first_with.items():
            if key in times:
                messages[index].time = times[key]
            else:
                del messages[index]
        self._post(list(messages.values()))
        self._store.confirm(list(times))

        for index in messages:
            receipt.outcomes[index] = "stored"
        self._count(batch, receipt)
        return receipt

    def _read(self, index: int, sent: Any, envelope: Envelope) -> Message | None:
        if index >= MAX_BATCH_MESSAGES:
            raise InputError(f"A batch may have {MAX_BATCH_MESSAGES:,} messages.")
        if not isinstance(sent, dict):
            raise InputError("A message must be an object.")
        compact = json.dumps(sent, ensure_ascii=False, separators=(",", ":"))
        if len(compact.encode(errors="replace")) > MAX_MESSAGE_BYTES:
            raise InputError(f"It is over the limit of {MAX_MESSAGE_BYTES:,} bytes.")
        message = self._reader.read(sent, envelope)
        if message and message.time > latest_plausible():
            raise InputError("Its time is in the future.")
        if message and message.events:
            try:
                checked_events(self._service, _dated(message))
            except InputError as error:
                # The sender knows nothing of these events' indexes.
                raise InputError(re.sub(r"^events\.\d+\.?", "", str(error))) from None
        return message

    def _post(self, messages: list[Message]) -> None:
        if updates := [each.update._replace(time=each.time) for each in messages if each.update]:
            self._service.feed.post_users(updates)
        post_events(self._service, [event for message in messages for event in _dated(message)])

    def _count(self, batch: list[Any], receipt: Receipt) -> None:
        counts: Counter[tuple[str, str, str]] = Counter()
        for sent, outcome in zip(batch, receipt.outcomes, strict=True):
            kind = sent["type"] if isinstance(sent, dict) and sent.get("type") in TYPES else "other"
            counts[kind, self._label(name_of(sent)) if kind == "track" else "", outcome] += 1
        for labels, count in counts.items():
            self._service.metrics.messages.labels(*labels).inc(count)

    def _label(self, name: str) -> str:
        name = name[:_LONGEST_NAME]
        if name.isprintable() and len(self._names) < _MOST_NAMES:
            self._names.add(name)
        return name if name in self._names else "other"


def _dated(message: Message) -> list[Record]:
    # As text, because the size of a number would decide its unit.
    time = str(np.datetime64(message.time, "us"))
    return [event | {"timestamp": time} for event in message.events]
