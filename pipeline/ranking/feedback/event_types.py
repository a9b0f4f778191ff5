"""What the name of an event type says about its meaning.

Names are in lower case by now, so `addToCart` arrives as one word. The patterns allow for that.
"""

import re
from enum import IntEnum
from functools import lru_cache


class Meaning(IntEnum):
    OTHER = 0  # The name says nothing.
    VIEW = 1
    CART = 2
    CHECKOUT = 3
    PURCHASE = 4
    INTEREST = 5  # of some other kind, such as a like or a play
    NEGATIVE = 6  # The user spoke against the item, as with a refund or a dislike.
    IMPRESSION = 7  # The item was only shown.


def _words(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that matches whole words only."""
    return re.compile(rf"\b(?:{pattern})\b")


_IMPRESSION = _words(
    r"\w*impressions?|imps?|impr|impressed|shown?|display(?:s|ed)?|served|rendered|presented|recommended|slate"
    r"|expos(?:e|ed|ure)|in ?view|viewable|view ?(?:item ?list|promotion)"
    r"|(?:list|promotion|recommendations?) ?viewed|曝光|展现|показ"
)
_NO_CLICK = _words(r"(?:not?|non|un) ?click(?:s|ed)?|ignored")
_SHOW_AS_A_THING = _words(
    r"(?:watch|play|view|follow|like|tv)\w* show|show (?:more|all|details?|watched|played)"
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
    r"\w*view(?:s|ed|ing)?(?<!review)(?<!reviews)(?<!reviewed)|view\w+|\w*click\w*|pv|pdp|details?|浏览|点击"
)
_LOOK = _words(r"visit(?:s|ed)?|browsed?|open(?:ed)?|read|ansicht|vue|vista|visualiza\w+|просмотр|閲覧")
_CART = _words(
    r"\w*(?:cart|basket)\w*|bag|add(?:ed)? ?to ?bag|product ?added|atc"
    r"|warenkorb|panier|carrito|carrinho|carrello|加购|购物车|корзин\w+|カート"
)
_CHECKOUT = _words(r"\w*check ?out\w*")
_PURCHASE = _words(
    r"\w*(?:purchas|transaction)\w*|order(?:s|ed)?|buys?|bought|sales?|sold|paid|pay|payment|conversions?"
    r"|converted|book(?:ing|ed)|rent(?:al|ed)?|(?:placed?|complete|confirm) ?(?:order|payment|checkout)"
    r"|(?:order|payment|checkout) ?(?:placed|completed?|confirmed|created|success\w*|finished)"
    r"|kauf|bestellung|achat|commande|compra|pedido|acquisto|ordine|购买|下单|покупка|заказ|購入"
)
_INTEREST = _words(
    r"(?:play|listen|watch|stream|lik|lov|rat|review|favou?rit|fav|bookmark|sav|wish ?list|shar|comment"
    r"|follow|download|install|subscrib|up ?vot)(?:e|s|es|ed|ing)?"
)
_UNFINISHED = _words(r"add(?:ed)?|begin|start(?:ed)?|initiated?|intent|info|button|abandon\w*")


@lru_cache(maxsize=4096)
def meaning_of(name: str) -> Meaning:
    """Return what a type's name says, such as `Meaning.CART` for `add_to_cart`."""
    words = " ".join(re.findall(r"[^\W_]+", name.lower()))
    is_click = "click" in words
    if _NO_CLICK.search(words) or (
        _IMPRESSION.search(words) and not is_click and not _SHOW_AS_A_THING.search(words)
    ):
        return Meaning.IMPRESSION
    is_view = bool(_VIEW.search(words) or _LOOK.search(words))
    is_about = bool(_ABOUT.search(words)) or (is_view and not is_click)
    if not is_about and _is_negative(words):
        return Meaning.NEGATIVE
    if _PURCHASE.search(words) and not (is_about or is_click or _UNFINISHED.search(words)):
        return Meaning.PURCHASE
    if _CHECKOUT.search(words):
        return Meaning.CHECKOUT
    if _CART.search(words):
        return Meaning.CART
    if is_view:
        return Meaning.VIEW
    return Meaning.INTEREST if _INTEREST.search(words) else Meaning.OTHER


def _is_negative(words: str) -> bool:
    """Tell whether a name holds exactly one negative word. Two cancel out, as in `remove_dislike`."""
    if count := len(_NEGATIVE.findall(words)):
        return count == 1 or "dislike" not in words
    rest, count = _PERHAPS_NEGATIVE.subn("", words)
    return count == 1 and not _FILLER.sub("", rest).strip()
