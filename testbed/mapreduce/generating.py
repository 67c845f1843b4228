"""Made-up prose for `input: {generate: SIZE}`: seeded, with word frequencies after Zipf's law."""

from itertools import accumulate, count, islice, product
from pathlib import Path
from random import Random

_SYLLABLES = [consonant + vowel for consonant in "bdklmnrst" for vowel in "aeiou"]
_VOCABULARY_SIZE = 30_000
_WORDS_A_LINE = 12
_WORDS_A_BLOCK = 2_000 * _WORDS_A_LINE


def generate_text(path: Path, size: int, random: Random) -> None:
    """Write exactly `size` bytes."""
    # As in a real language, the commonest words are the shortest.
    spellings = ("".join(parts) for n in count(1) for parts in product(_SYLLABLES, repeat=n))
    vocabulary = [f"{word}n" for word in islice(spellings, _VOCABULARY_SIZE)]
    weights = list(accumulate(1 / rank for rank in range(1, _VOCABULARY_SIZE + 1)))
    with path.open("wb") as file:
        while (missing := size - file.tell()) > 0:
            words = iter(random.choices(vocabulary, cum_weights=weights, k=_WORDS_A_BLOCK))
            lines = map(" ".join, zip(*[words] * _WORDS_A_LINE, strict=True))
            file.write("\n".join(lines).encode()[: missing - 1] + b"\n")
