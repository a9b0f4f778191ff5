"""Splits items' texts into words, without markup and in one spelling."""

import html
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

_MOST_CHARACTERS = 1000
_MOST_WITH_MARKUP = 20_000
_MARKUP = r"(?is)<(style|script)\b.*?</(style|script)>|<!--.*?-->|</?[a-z][a-z0-9:-]*(\s[^<>]*)?/?>"
# These scripts put no spaces between words, so each character is one, and pairs do the rest.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"
# Writers of Arabic, Persian and Hebrew use these interchangeably, or leave them out.
_SPELLINGS = {
    r"[\x{064B}-\x{065F}\x{0670}\x{0640}\x{0591}-\x{05BD}\x{05BF}\x{05C1}\x{05C2}\x{05C7}]": "",
    r"[\x{0622}\x{0623}\x{0625}\x{0671}]": "\u0627",  # alef with hamza or madda
    r"[\x{0649}\x{06CC}\x{0626}]": "\u064a",  # alef maksura, Persian yeh, and yeh with hamza
    r"\x{0624}": "\u0648",  # waw with hamza
    r"\x{0629}": "\u0647",  # teh marbuta
    r"\x{06A9}": "\u0643",  # Persian kaf
    r"(^|\PL)\x{0627}\x{0644}(\pL\pL)": r"\1\2",  # the article, which is joined to its noun
}


def split_words(texts: pa.Array) -> pa.Array:
    """Return a list of words for the beginning of each text. Some of the words are empty."""
    texts = pc.utf8_lower(pc.utf8_normalize(plain_texts(texts), "NFKC"))
    if _any_match(texts, r"[\p{Arabic}\p{Hebrew}]"):
        for pattern, replacement in _SPELLINGS.items():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    texts = pc.replace_substring_regex(texts, _UNSPACED, r" \1 ")
    return pc.utf8_split_whitespace(pc.replace_substring_regex(texts, r"[^\pL\pM\pN]+", " "))


def telling_words(words: list[str]) -> list[str]:
    """Return the words of two letters or more. In scripts without spaces, two characters in a row are one."""
    pairs = [a + b for a, b in pairwise(words) if len(a) == len(b) == 1 and not (a.isascii() or b.isascii())]
    return [word for word in words if len(word) > 1] + pairs


def plain_texts(texts: pa.Array) -> pa.Array:
    """Return the beginning of each text, without markup."""
    texts = pc.utf8_slice_codeunits(texts, 0, _MOST_WITH_MARKUP)
    # Entities come first, as some feeds escape the tags too, and then the entities within them.
    for _ in range(2):
        if _any_match(texts, r"&#?\w+;"):
            texts = pa.array(map(html.unescape, texts.to_pylist()), texts.type)
    return pc.utf8_slice_codeunits(pc.replace_substring_regex(texts, _MARKUP, " "), 0, _MOST_CHARACTERS)


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())
