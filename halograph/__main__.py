"""`python -m halograph`."""

import gc

# Imports make next to no garbage. Frozen, what they make is not searched for any, even at exit.
gc.disable()
from halograph.cli import main  # noqa: E402

gc.freeze()
gc.enable()
main()
