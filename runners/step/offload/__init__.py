"""Running a layered model in chunks of rows, with its activations off the device."""
