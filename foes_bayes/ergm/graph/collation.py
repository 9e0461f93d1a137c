"""The order of text levels: that of R in an English locale, whatever this machine's locale."""

import unicodedata

# The Unicode collation order of ASCII punctuation, all of which precedes digits and letters.
_PUNCTUATION = "\t\n _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
# Letters that Unicode does not decompose into a base letter and a combining mark.
_BASE_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"}  # noqa: RUF001
)


def get_collation_key(text: str) -> tuple[list[tuple[int, str]], str, str]:
    """Return a sort key that compares base letters, then accents, then case (lower case first)."""
    decomposed_text = unicodedata.normalize("NFKD", text).casefold()
    base_letters = [
        character
        for character in decomposed_text.translate(_BASE_LETTERS)
        if not unicodedata.combining(character)
    ]
    ranks = [
        (
            _PUNCTUATION.index(character)
            if character in _PUNCTUATION
            else len(_PUNCTUATION) + character.isalnum(),
            character,
        )
        for character in base_letters
    ]
    return ranks, decomposed_text, text.swapcase()
