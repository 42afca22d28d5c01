"""What a model's classes are called."""

from collections.abc import Iterable
from dataclasses import dataclass

BACKGROUND = "background"


@dataclass(frozen=True)
class ClassNames:
    """For each class, in the order of the model's outputs, the names it goes by.

    The first is the one to show. The others are synonyms and ids, such as ("tench", "Tinca tinca", "n01440764").
    """

    aliases: tuple[tuple[str, ...], ...]

    @staticmethod
    def of(names: Iterable[str]) -> "ClassNames":
        """Return classes that have one name each."""
        return ClassNames(tuple((name,) for name in names))

    def __len__(self) -> int:
        return len(self.aliases)

    def name(self, label: int) -> str:
        return self.aliases[label][0]

    def first(self, count: int) -> list[str]:
        return [self.name(label) for label in range(count)]


@dataclass(frozen=True)
class ObjectClasses:
    """The labels that a detector can give: from `first` to below `count`, as far as that is known."""

    first: int = 0
    count: int | None = None

    def named(self, names: ClassNames | None) -> ClassNames | None:
        """Index the names by label. A list that has one for each class of object lacks only the background's."""
        if names is None or len(names) + self.first != self.count or names.name(0).strip("_").lower() == BACKGROUND:
            return names
        return ClassNames(((BACKGROUND,),) * self.first + names.aliases)
