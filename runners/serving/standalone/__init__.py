"""The parts of an exported `model.py`. They are joined as text, and import only each other, torch,
PyG and numpy."""
