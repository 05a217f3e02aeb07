"""The subcommands. Each reads its flags and calls `ae`."""
