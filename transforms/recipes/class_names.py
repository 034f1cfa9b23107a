"""The names of classes. They are the job's, so every shard numbers them alike."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from transforms.core.errors import Reason, UsageError
from transforms.core.options import option
from transforms.recipes.recipe import ClassNames, Recipe

_UNKNOWN = -2


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithClassNames(Recipe):
    label_names: tuple[str, ...] = option(
        (), "classes", "All classes, in order. Default: the input's ClassLabel."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.label_names)) < len(self.label_names):
            raise UsageError(f"--label_names has a name twice: {','.join(self.label_names)}.")

    def named_as_in(self, flag: str, class_names: ClassNames, advice: str = "") -> Self:
        """With the input's names for the classes in a field, unless the job has its own."""
        path = getattr(self, flag)
        theirs = class_names(path)
        if not self.label_names and not theirs:
            raise UsageError(
                f"--{flag} needs --label_names, as the input does not name the classes in {path!r}."
                + advice
            )
        ours = [name.casefold() for name in self.label_names or theirs]
        for number, name in enumerate(theirs):
            if name.casefold() in ours and ours[number : number + 1] != [name.casefold()]:
                raise UsageError(
                    f"In the input, {number} in {path!r} means {name!r}, but --label_names has "
                    f"that name at {ours.index(name.casefold())}. "
                    "--label_names '' takes the input's."
                )
        if len(ours) < len(theirs) and ours != [name.casefold() for name in theirs[: len(ours)]]:
            raise UsageError(
                f"The input has {len(theirs)} classes in {path!r}, such as {theirs[-1]!r}, and "
                f"--label_names gives {len(ours)} other names. --label_names '' takes the input's."
            )
        is_counting = ours == list(map(str, range(len(ours))))
        if theirs and any(map(_is_number, ours)) and not is_counting:
            raise UsageError(
                f"The input's classes in {path!r} are numbered from 0, and would be taken for "
                "names that are numbers too. Give --label_names with other names, in order."
            )
        return dataclasses.replace(self, label_names=self.label_names or theirs)

    def require_zero_based_indices(self, path: str, label_samples: Iterable[pa.Array]) -> None:
        """Refuse labels that count from 1, each of which would get the next class's name."""
        class_count = len(self.label_names)
        if any(map(_is_number, self.label_names)):
            return
        has_last_index = False
        for labels in label_samples:
            values = {label.strip().removesuffix(".0") for label in labels.unique().to_pylist()}
            if "0" in values or not any(map(_is_number, values)):
                return
            has_last_index |= str(class_count) in values
        if has_last_index:
            numbers = ",".join(map(str, range(1, class_count + 1)))
            raise UsageError(
                f"The labels in {path!r} reach {class_count} and are never 0, but indices into the "
                f"{class_count} --label_names begin at 0, so every label would get the wrong name. "
                f"Give the numbers as names, --label_names {numbers:.40}, "
                "or subtract 1 from each label."
            )

    def class_ids(
        self,
        labels: pa.Array,
        stand_ins: Sequence[int] = (),
        advice: Callable[[str], str] = lambda _: "",
    ) -> tuple[np.ndarray, dict[int, Reason]]:
        """A label is a name or, unless a name is itself a number, an index into the names.

        It may also be one of the `stand_ins` for no class. `advice` ends an unknown one's reason.
        """
        names = self.label_names
        numbers = [] if any(map(_is_number, names)) else list(range(len(names)))
        known = {form.format(n): n for n in (*numbers, *stand_ins) for form in ("{}", "{}.0")}
        known |= {name: index for index, name in enumerate(names)}
        folded = {name.casefold(): index for name, index in known.items()}
        loose = folded if len(folded) == len(known) else {}

        encoded = labels.dictionary_encode()
        distinct, which = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        found = [known.get(each, loose.get(each.strip().casefold(), _UNKNOWN)) for each in distinct]
        ids = np.array(found, np.int64)[which]
        return ids, {
            n: Reason(
                "unknown_label",
                f"has the label {distinct[which[n]][:80]!r}, which is not in --label_names"
                + advice(distinct[which[n]]),
            )
            for n in np.flatnonzero(ids == _UNKNOWN).tolist()
        }


def _is_number(name: str) -> bool:
    return name.lstrip("-").isdigit()
