"""`python -m halograph`, and the installed `halograph` command."""

import gc


def main() -> None:
    # Imports make next to no garbage. Frozen, what they make is not searched for any, even at exit.
    gc.disable()
    from halograph import cli

    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
