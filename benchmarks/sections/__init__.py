"""The sections of docs/measurements.md. Each module has a `SECTION`."""
