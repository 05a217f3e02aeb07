"""`python -m halograph`."""

from halograph.cli import main

main()
