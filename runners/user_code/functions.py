"""A function of the user's that a setting names, such as `--loss FILE:FUNCTION`."""

from contextlib import AbstractContextManager
from typing import Any

from runners.base.errors import UserError
from runners.user_code.importing import import_reference, user_errors
from runners.user_code.reading import GENERATED_HEADER, Sources


class UserFunction:
    """Whatever it raises becomes a `UserError` that names the user's line, and gives `advice`."""

    def __init__(self, kind: str, reference: str | None, sources: Sources, advice: str) -> None:
        assert reference is not None
        self.name, self._advice = f"--{kind} {reference}", advice
        # The lines of a notebook's function have other numbers there.
        self._quotes_line = sources.get(kind, "").startswith(GENERATED_HEADER)
        with self.errors():
            self.function = import_reference(reference, sources, kind)
            if not callable(self.function):
                raise UserError("it must be a function.")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with self.errors():
            return self.function(*arguments, **keywords)

    def errors(self) -> AbstractContextManager[None]:
        return user_errors(self.name, self._advice, self._quotes_line)
