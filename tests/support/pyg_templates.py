"""PyG renders a template for each class of layer, and compiles the template anew every time."""

import functools

import jinja2
from torch_geometric import template


@functools.cache
def _environment(folder):
    return jinja2.Environment(loader=jinja2.FileSystemLoader(folder))


def compile_templates_once():
    template.Environment = lambda loader: _environment(*loader.searchpath)
