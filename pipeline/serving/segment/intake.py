"""Stores a request's messages, each once, and tells what became of them."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.data.ids import as_id
from pipeline.data.times import latest_plausible
from pipeline.errors import InputError
from pipeline.online.impressions import MOST_EVENTS, impressions_of
from pipeline.online.served import Served
from pipeline.ranking.feedback.event_types import Meaning
from pipeline.serving.public import Forbidden
from pipeline.serving.routes.posts import checked_events, post_events
from pipeline.serving.segment.bodies import MAX_BATCH_MESSAGES, MAX_MESSAGE_BYTES
from pipeline.serving.segment.events import Record
from pipeline.serving.segment.messages import TYPES, Envelope, Message, Reader, name_of
from pipeline.serving.segment.refunds import Refunds
from pipeline.serving.service import Service

OUTCOMES = ("stored", "repeat", "passed_over", "rejected")
# A caller's own words become labels of a metric, so there must be an end to them.
_MOST_NAMES, _LONGEST_NAME = 200, 60


@dataclass
class Receipt:
    outcomes: list[str]  # one for each message
    faults: dict[int, InputError | Forbidden] = field(default_factory=dict)  # by the message's index
    messages: dict[int, Message] = field(default_factory=dict)  # those to be stored, likewise

    @contextmanager
    def rejecting(self, index: int) -> Iterator[None]:
        """Reject this message alone if the block finds a fault in it."""
        try:
            yield
        except (InputError, Forbidden) as fault:
            self.outcomes[index], self.faults[index] = "rejected", fault
            self.messages.pop(index, None)

    def wholes(self, meaning: Meaning) -> dict[int, Record]:
        """Return the events with this meaning that stand for a whole list or order, by their message."""
        return {index: whole for index, each in self.messages.items() if (whole := each.whole(meaning))}


class Intake:
    def __init__(self, service: Service, has_pages: bool) -> None:
        self._service, self._reader = service, Reader(service.settings.segment, has_pages)
        self._store, self._refunds, self._names = service.feed.messages, Refunds(service), set[str]()

    async def take(self, batch: list[Any], envelope: Envelope) -> Receipt:
        """Store the good messages, and return once they are on disk."""
        service = self._service
        receipt = await service.written(lambda: self._read_all(batch, envelope))
        lists = await service.served_lists(receipt.wholes(Meaning.IMPRESSION).values())

        def store() -> None:
            self._expand_lists(receipt, lists, envelope)
            self._store_once(batch, receipt, envelope)
            self._count(batch, receipt)

        await service.written(store)
        return receipt

    def _read_all(self, batch: list[Any], envelope: Envelope) -> Receipt:
        receipt = Receipt(["passed_over"] * len(batch))
        for index, sent in enumerate(batch):
            with receipt.rejecting(index):
                if message := self._read(index, sent, envelope):
                    receipt.messages[index] = message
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
            # The items of a whole list or order come from the store, and need no check.
            events = [event | {"item": event["item"] or "any"} for event in _dated(message)]
            try:
                checked_events(self._service, events)
            except InputError as error:
                # The sender knows nothing of these events' indexes.
                raise InputError(re.sub(r"^events\.\d+\.?", "", str(error))) from None
        return message

    def _expand_lists(self, receipt: Receipt, lists: Mapping[str, Served], envelope: Envelope) -> None:
        room = MOST_EVENTS
        for index, whole in receipt.wholes(Meaning.IMPRESSION).items():
            with receipt.rejecting(index):
                if (served := lists.get(as_id(whole["list"]))) is None:
                    raise InputError("Its list is not in the log of served lists. Give its `products`.")
                if envelope.page:
                    envelope.page.require_own_list(served, whole["user"])
                if (room := room - len(served.items)) < 0:
                    raise InputError(f"A batch's whole lists may stand for {MOST_EVENTS:,} items.")
                receipt.messages[index].events = impressions_of(served, whole)

    def _store_once(self, batch: list[Any], receipt: Receipt, envelope: Envelope) -> None:
        """Store the messages whose ids have not been stored before."""
        messages, first_with = receipt.messages, dict[bytes, int]()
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

        refunds = receipt.wholes(Meaning.NEGATIVE)
        self._post([message for index, message in messages.items() if index not in refunds])
        # Last and one by one, as the order and its other refunds may be in this batch.
        for index, whole in refunds.items():
            with receipt.rejecting(index):
                messages[index].events = self._refunds.of_order(whole)
                self._post([messages[index]])
        self._store.confirm([key for key in times if first_with[key] in messages])
        for index in messages:
            receipt.outcomes[index] = "stored"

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
