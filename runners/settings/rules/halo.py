"""Rules of the methods on the public interface: BNS-GCN, PipeGCN and users' own."""

from runners.base.errors import UserError
from runners.settings.rules.base import MethodRules, Settings
from runners.user_code.method_file import declared


class BnsRules(MethodRules):
    gathers_rows = False  # Scaling the kept rows is unbiased for sums only.

    def defaults(self) -> Settings:
        return {"boundary_rate": 0.1}

    def has_exact_steps(self) -> bool:
        return bool(self.settings["boundary_rate"] == 1)


class PipeGcnRules(MethodRules):
    gathers_rows = False  # Attention sends rows after a weight, which would then be stale too.

    def defaults(self) -> Settings:
        if self.settings["smooth_only"] and not self.settings["smoothing"]:
            raise UserError("--smooth-only has no effect without --smoothing: add that.")
        return {"smoothing": 0.0, "smooth_only": None}

    def has_exact_steps(self) -> bool:
        return False

    def has_worker_state(self) -> bool:
        return True


class OwnRules(MethodRules):
    def defaults(self) -> Settings:
        return {"method_source": None, "method_options": None}

    def has_exact_steps(self) -> bool:
        return declared(self.settings["method"], self.settings["method_source"])[1]

    def has_worker_state(self) -> bool:
        return True
