"""Rules of a row that runs the user's program in place of a method."""

from runners.base.errors import UserError
from runners.settings.declaring import SettingsGroup, option
from runners.settings.rules.base import MethodRules, Settings, flag
from runners.settings.tags import Affects

COMMAND = "command"
"""The `method` of a spec that has a `command`."""


class CommandOptions(SettingsGroup):
    heading = "Command rows"

    command: tuple[str, ...] | None = option(Affects.RESULT, None)
    command_files: dict[str, str] | None = option(Affects.RESULT, None)
    """A hash of each file that `command` names or imports, by its path."""


class CommandRules(MethodRules):
    def defaults(self) -> Settings:
        if not self.settings["command"]:
            raise UserError(
                'A command is a row of an experiment in configs.py, as in {"command": ["python", '
                '"train.py"]}, and runs with `halograph run`. See docs/experiments.md.'
            )
        for name in ("gradient_wire", "learned_embeddings"):
            if self.settings[name]:
                raise UserError(f"{flag(name)} has no effect on command: leave it out.")
        if self.settings["task"] != "classification":
            raise UserError(f"A command classifies vertices, not --task {self.settings['task']}.")
        return {"command": None, "command_files": None}

    def has_exact_steps(self) -> bool:
        raise UserError("Halograph cannot tell whether a command is exact.")
