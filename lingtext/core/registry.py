"""Tables of classes, looked up by the names that configs and saved models use."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from lingtext.core.errors import UserError
from lingtext.core.plugins import import_packages

T = TypeVar("T")


class Registry(Generic[T]):
    """Maps names to classes of one kind. Names end in a version (`words.v1`), so saved models outlive changes."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.classes: dict[str, type[T]] = {}

    def register(self, name: str) -> Callable[[type[T]], type[T]]:
        """Returns a decorator that registers a class.

        Args:
            name: The name that configs will use, with a version, such as `marks.v1`.

        Raises:
            UserError: If the name has no version, or is already taken.
        """
        stem, _, version = name.rpartition(".v")
        if not stem or not version.isdigit():
            raise UserError(f"The {self.kind} name {name!r} needs a version, as in '{name}.v1'.")

        def add(cls: type[T]) -> type[T]:
            if name in self.classes:
                raise UserError(f"Two classes are registered as the {self.kind} {name!r}.")
            self.classes[name] = cls
            return cls

        return add

    def resolve(self, name: str) -> str:
        """Returns a name with its version. A bare name means the newest version.

        Raises:
            UserError: If no class has the name. The message lists the known names.
        """
        if name not in self:
            raise UserError(f"Unknown {self.kind} {name!r}. Known: {', '.join(sorted(self.classes))}.")
        return max(self._versions(name), key=lambda known: int(known.rpartition(".v")[2]))

    def _versions(self, name: str) -> list[str]:
        return [known for known in self.classes if name in (known, known.rpartition(".v")[0])]

    def __contains__(self, name: str) -> bool:
        if not self._versions(name):
            import_packages()  # only on a miss, so that most runs never wait for plug-in packages
        return bool(self._versions(name))

    def __getitem__(self, name: str) -> type[T]:
        return self.classes[self.resolve(name)]

    def build(self, name: str, options: Mapping[str, object]) -> T:
        """Makes an instance from a class's name and options. Lists, as JSON has them, become tuples."""
        return self[name](**{key: tuple(value) if isinstance(value, list) else value for key, value in options.items()})

    def name_of(self, cls: type[T]) -> str:
        """Returns the versioned name under which a class is registered."""
        return next(name for name, known in self.classes.items() if known is cls)
