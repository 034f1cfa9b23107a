"""The search for any of many strings, against a plain alternation."""

import random
import re

from transforms.core.literals import any_of


def test_the_leftmost_and_then_longest_string_is_found():
    rng = random.Random(0)

    def text(most):
        return "".join(rng.choices("ab|<", k=rng.randrange(most)))

    for count in [0, 1, 2, 5, 40, 400] * 20:
        strings, searched = [text(9) for _ in range(count)], text(200)
        longest_first = sorted(filter(None, strings), key=len, reverse=True)
        plain = "|".join(map(re.escape, longest_first)) or "(?!)"
        assert any_of(strings).findall(searched) == re.findall(plain, searched)
