"""The arithmetic of a mix: how many tokens each source gives, and how its records are drawn.

Every record draws a random key. A source gives all of its records some whole number of times, and
then those with the lowest keys once more, for as long as they fit in its share.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from transforms.core.errors import UsageError
from transforms.encoding.sources import Source


class Pool(NamedTuple):
    """What is sampled as one: a source that has a weight or, if none has, all of them."""

    name: str
    members: tuple[int, ...]
    share: Fraction
    max_epochs: Fraction
    has_where: bool


def pools(sources: Sequence[Source], budget: int | None) -> list[Pool]:
    """None if the job is no mix."""
    weights = {n: Fraction(str(s.share.weight)) for n, s in enumerate(sources) if s.share.weight}
    epochs = [Fraction(str(source.share.max_epochs)) for source in sources]
    wheres = [bool(source.settings.recipe.where) for source in sources]
    if budget and not weights:
        members = tuple(range(len(sources)))
        return [Pool("The input", members, Fraction(1), min(epochs), any(wheres))]
    total = sum(weights.values())
    return [
        Pool(f"The source {sources[n].name}", (n,), weight / total, epochs[n], wheres[n])
        for n, weight in weights.items()
    ]


def targets(
    mixed: Sequence[Pool], tokens: Sequence[float], budget: int | None, is_estimate: bool = False
) -> list[int]:
    """The tokens that each gives of those that it has. Without a budget, as many as all allow."""
    most = [
        Fraction(own) * pool.max_epochs / pool.share
        for pool, own in zip(mixed, tokens, strict=True)
    ]
    total = Fraction(budget or min(most))
    wanted = [math.floor(total * pool.share) for pool in mixed]
    about = "about " * is_estimate
    lacking = [
        f"{pool.name} has {about}{own:,.0f} tokens for train, and max_epochs is "
        f"{float(pool.max_epochs):g}, but its share of {float(pool.share):.1%}"
        + (f" is {target:,}." if budget else " needs some.")
        + " Its where may leave out every record." * (pool.has_where and not own)
        for pool, own, target in zip(mixed, tokens, wanted, strict=True)
        if not own or target > Fraction(own) * pool.max_epochs
    ]
    for pool, target in zip(mixed, wanted, strict=True):
        if not target and not lacking:
            raise UsageError(
                f"{pool.name} would give no tokens: its share is {float(pool.share):.1%} of "
                f"{math.floor(total):,} tokens. Raise max_tokens or its weight."
            )
    if lacking:
        possible = min(most) if budget else 0
        lower = f"lower max_tokens to {about}{math.floor(possible)}, " if possible else ""
        raise UsageError(
            f"{' '.join(lacking)} Add input, loosen its filters, {lower}"
            "or change weight or max_epochs."
        )
    return wanted
