"""What the name of an event type says about its meaning.

Names are in lower case by now, so `addToCart` arrives as one word. The patterns allow for that.
"""

import re
from enum import IntEnum
from functools import lru_cache


class Meaning(IntEnum):
    OTHER = 0  # interest of some other kind, such as a like or a play
    VIEW = 1
    CART = 2
    PURCHASE = 3
    NEGATIVE = 4  # The user spoke against the item, as with a refund or a dislike.
    IMPRESSION = 5  # The item was only shown.
    UNKNOWN = 6  # No name means this. It marks a live event of a type that the fit never saw.


def _words(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that matches whole words only."""
    return re.compile(rf"\b(?:{pattern})\b")


_IMPRESSION = _words(
    r"\w*impressions?|imps?|impr|impressed|shown?|displayed|served|rendered|expos(?:e|ed|ure)"
    r"|in ?view|viewable|view ?(?:item ?list|promotion)|(?:list|promotion|recommendations?) ?viewed"
    r"|曝光|展现|показ"
)
# These words speak against an item wherever they stand.
_NEGATIVE = _words(
    r"\w*(?:refund|cancel|remov|delet|dislike)\w*|charge ?back\w*|down ?vot\w+|vote ?down|thumbs? ?down"
    r"|un ?(?:like|follow|favou?rite|subscribe|save|bookmark|wishlist)(?:d|ed|s)?|un ?star(?:red)?"
    r"|not ?interested|退货|退款|возврат|retoure|devoluci[oó]n"
)
# These have other meanings too, so they count only beside the words of `_FILLER`.
_PERHAPS_NEGATIVE = _words(
    r"return(?:s|ed)?|skip(?:s|ped)?|hide|hidden|block(?:ed)?|report(?:ed)?|dismiss(?:ed|al)?"
)
_FILLER = _words(
    r"(?:item|product|order|purchase|article|post|story|video|song|track|episode|content|recommendation)s?"
    r"|user|customer|event|action|on|as|the|next|early|partial|full|abuse|spam|click(?:ed)?|\d+"
    r"|request(?:ed)?|initiated|created|approved|received|processed|completed?"
)
# With one of these, a negative word or a purchase is only what the event is about.
_ABOUT = _words(
    r"policy|page|faq|help|history|status|filters?|coupons?|banner|popup|cookies?|ads?|undo|failed"
)
_VIEW = _words(
    r"\w*view(?:s|ed|ing)?(?<!review)(?<!reviews)(?<!reviewed)|view\w+|\w*click\w*|pv|details?|浏览|点击"
)
_LOOK = _words(r"visit(?:s|ed)?|browsed?|open(?:ed)?|read|ansicht|vue|vista|visualiza\w+|просмотр|閲覧")
_CART = _words(
    r"\w*(?:cart|basket|checkout)\w*|bag|add(?:ed)? ?to ?bag|product ?added|atc"
    r"|warenkorb|panier|carrito|carrinho|carrello|加购|购物车|корзин\w+|カート"
)
_PURCHASE = _words(
    r"\w*(?:purchas|transaction)\w*|order(?:s|ed)?|(?:place|placed|complete) ?order"
    r"|order(?:placed|completed?)|buys?|bought|sales?|sold|paid|pay|payment|conversions?|converted"
    r"|book(?:ing|ed)|checkout ?completed?"
    r"|kauf|bestellung|achat|commande|compra|pedido|acquisto|ordine|购买|下单|покупка|заказ|購入"
)
_UNFINISHED = _words(r"add(?:ed)?|begin|start(?:ed)?|initiated?|intent|info|button|abandon\w*")


@lru_cache(maxsize=4096)
def meaning_of(name: str) -> Meaning:
    """Return what a type's name says, such as `Meaning.CART` for `add_to_cart`."""
    words = " ".join(re.findall(r"[^\W_]+", name.lower()))
    is_click = "click" in words
    if _IMPRESSION.search(words) and not is_click and not _is_a_programme(words):
        return Meaning.IMPRESSION
    is_view = bool(_VIEW.search(words) or _LOOK.search(words))
    is_about = bool(_ABOUT.search(words)) or (is_view and not is_click)
    if not is_about and _is_negative(words):
        return Meaning.NEGATIVE
    if _PURCHASE.search(words) and not (is_about or is_click or _UNFINISHED.search(words)):
        return Meaning.PURCHASE
    if _CART.search(words):
        return Meaning.CART
    return Meaning.VIEW if is_view else Meaning.OTHER


def _is_a_programme(words: str) -> bool:
    """Tell whether `show` is a noun or a button, as in `watch_show` and `show_more`."""
    return "show" in words.split() and bool(_FILLER.sub("", words.replace("show", "")).strip())


def _is_negative(words: str) -> bool:
    """Tell whether a name holds exactly one negative word. Two cancel out, as in `remove_dislike`."""
    if count := len(_NEGATIVE.findall(words)):
        return count == 1 or "dislike" not in words
    rest, count = _PERHAPS_NEGATIVE.subn("", words)
    return count == 1 and not _FILLER.sub("", rest).strip()
