"""Sizes and times as text, to three digits."""


def format_bytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 0.9995e9 else f"{size / 1e6:.3g} MB"


def format_seconds(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
