"""Turns a track, page or screen message into events, by Segment's e-commerce spec and the project file."""

import re
from collections.abc import Iterable
from typing import Any

from pipeline.config.segment import EventMapping, SegmentSettings
from pipeline.data.events import as_number, checked_id
from pipeline.data.ids import as_id
from pipeline.data.list_ids import time_in
from pipeline.errors import InputError
from pipeline.ranking.feedback.event_types import Meaning, meaning_of

Record = dict[str, Any]
_ITEM_PROPERTIES = ("product_id", "sku", "id")
_ORDER = {"products": "products", "quantity": "quantity", "price": "price", "basket": "order_id"}
# Each event's name in the spec, then any that it had in the spec's first version, and how it is read.
_ECOMMERCE: dict[tuple[str, ...], dict[str, str]] = {
    ("Product List Viewed", "Viewed Product Category"): {"event": "impression", "products": "products"},
    ("Product List Filtered",): {"event": "impression", "products": "products"},
    ("Product Clicked", "Clicked Product"): {"event": "click"},
    ("Product Viewed", "Viewed Product"): {"event": "view"},
    ("Product Added", "Added Product"): {"event": "add_to_cart", "quantity": "quantity"},
    ("Wishlist Product Added to Cart",): {"event": "add_to_cart", "quantity": "quantity"},
    ("Product Removed", "Removed Product"): {"event": "remove_from_cart", "quantity": "quantity"},
    ("Product Added to Wishlist",): {"event": "add_to_wishlist"},
    ("Product Shared",): {"event": "share"},
    ("Checkout Started", "Started Order"): {"event": "checkout", "products": "products"},
    ("Order Completed", "Completed Order"): {"event": "purchase", **_ORDER},
    ("Order Refunded", "Refunded Order"): {"event": "refund", **_ORDER},
    ("Order Cancelled",): {"event": "cancel", **_ORDER},
}
# What an order without prices is worth. The first two leave out tax and shipping.
_ORDER_TOTALS = ("revenue", "subtotal", "total")


class Mappings:
    def __init__(self, settings: SegmentSettings) -> None:
        self._items = (settings.item,) if settings.item else _ITEM_PROPERTIES
        self._by_name = {
            ("track", _plain(name)): EventMapping.model_validate({"name": name, **fields})
            for names, fields in _ECOMMERCE.items()
            for name in names
        }
        for own in settings.events:
            key = own.type, _plain(own.name or "")
            # An entry for an event of the spec changes only what it names.
            self._by_name[key] = self._by_name.get(key, own).model_copy(
                update=own.model_dump(exclude_unset=True)
            )

    def events(self, kind: str, name: str, properties: Record) -> list[Record]:
        """Return a message's events without their user and time, or none if it is to be passed over.

        One event with no item stands for a whole served list, or for all of the order that it refunds.
        """
        mapping = self._by_name.get((kind, _plain(name))) or self._by_name.get((kind, ""))
        if mapping is None or not mapping.event:
            return []
        products = _property(properties, mapping.products) if mapping.products else [properties]
        if not isinstance(products, list | None) or not all(isinstance(p, dict) for p in products or ()):
            raise InputError(f"`{mapping.products}` must be a list of objects.")
        events = [self._event(mapping, properties, each, at) for at, each in enumerate(products or (), 1)]
        # An order's line for shipping or a gift card may have no id, and a page may be about no item.
        events = [event for event in events if event["item"]]
        if events:
            return _with_values(mapping, properties, events)
        meaning, whole = meaning_of(mapping.event), self._event(mapping, properties, {}, None)
        if not products or not mapping.products:
            if meaning is Meaning.IMPRESSION and whole["list"] and time_in(as_id(whole["list"])):
                return [whole]
            if meaning is Meaning.NEGATIVE and whole["basket"]:
                return [whole | {"value": _number(properties, mapping.value) or _total(properties)}]
        # A search may find nothing.
        if kind != "track" or (products == [] and meaning is Meaning.IMPRESSION):
            return []
        place = f" in `{mapping.products}`" if mapping.products else ""
        raise InputError(f"It names no item. Give `{mapping.item or self._items[0]}`{place}.")

    def _event(self, mapping: EventMapping, properties: Record, product: Record, place: int | None) -> Record:
        def field(name: str | None) -> Any:
            return _first([_property(product, name), _property(properties, name)])

        item = _first(_property(product, name) for name in ((mapping.item,) if mapping.item else self._items))
        position = _number(product, mapping.position)
        is_shown = bool(mapping.products) and meaning_of(mapping.event) is Meaning.IMPRESSION
        quantity, price = _number(product, mapping.quantity), _number(product, mapping.price)
        return {
            "item": "" if item is None else checked_id(item),
            "event": mapping.event,
            "list": field(mapping.list),
            "position": place if position is None and is_shown else position,
            "quantity": quantity,
            "value": None if price is None else price * (1 if quantity is None else quantity),
            "rating": _number(product, mapping.rating),
            "basket": field(mapping.basket),
        }


def _with_values(mapping: EventMapping, properties: Record, events: list[Record]) -> list[Record]:
    """Return the events with one for each item of an order, and with any value of the whole shared out."""
    if mapping.quantity and mapping.products:
        events = _merged(events)
    total = _number(properties, mapping.value)
    if total is None and mapping.price and all(event["value"] is None for event in events):
        total = _total(properties)
    if total is not None:
        shares = [abs(event["value"] or 0) for event in events]
        shares = shares if any(shares) else [abs(event["quantity"] or 1) for event in events]
        for event, share in zip(events, shares, strict=True):
            event["value"] = total * share / sum(shares)
    sign = -1 if meaning_of(mapping.event) is Meaning.NEGATIVE else 1
    for event in events:
        if event["value"] is not None:
            event["value"] = round(event["value"] if sign > 0 else -abs(event["value"]), 6)
    return events


def _total(order: Record) -> float | None:
    totals = (_number(order, name) for name in _ORDER_TOTALS)
    return next((total for total in totals if total is not None), None)


def _merged(events: list[Record]) -> list[Record]:
    """Return one event for each item. Two sizes of one product would otherwise be exact repeats."""
    by_item: dict[str, Record] = {}
    for event in events:
        if (first := by_item.setdefault(event["item"], event)) is not event:
            first["quantity"] = sum(_first([each["quantity"], 1]) for each in (first, event))
            if event["value"] is not None:
                first["value"] = (first["value"] or 0) + event["value"]
    return list(by_item.values())


def _plain(name: str) -> str:
    """Return a name without case, spaces or punctuation, so that `productId` is `product_id`."""
    return re.sub(r"[\W_]", "", name).casefold()


def _property(properties: Any, path: str | None) -> Any:
    """Return the property at a dotted path, under its own spelling or in camel case, or None."""
    if path is None or not isinstance(properties, dict):
        return None
    if path in properties:
        return properties[path]
    name, dot, rest = path.partition(".")
    value = properties.get(name, properties.get(re.sub(r"_(.)", lambda letter: letter[1].upper(), name)))
    return _property(value, rest) if dot else value


def _number(properties: Record, path: str | None) -> float | None:
    value = _first([_property(properties, path)])
    try:
        return None if value is None else as_number(value)
    except InputError as error:
        raise InputError(f"`{path}`: {error}") from None


def _first(values: Iterable[Any]) -> Any:
    """Return the first value that is not blank, or None."""
    return next((value for value in values if value not in (None, "")), None)
