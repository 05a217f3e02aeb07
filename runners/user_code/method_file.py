"""What a user's method declares. It is read without running the file, which imports torch."""

import ast
import math
from typing import Any

from runners.base.errors import UserError
from runners.user_code.reading import Sources, split_reference


def is_user_method(method: object) -> bool:
    """Whether `--method` names a file."""
    return isinstance(method, str) and (":" in method or method.endswith(".py"))


def declared(reference: str, sources: Sources) -> tuple[dict[str, Any], bool]:
    """Return the `options` and `exact` of the class in FILE:CLASS, or of its bases in `sources`."""
    trees = (ast.parse(source) for source in reversed(sources.values()))
    statements = (node for tree in trees for node in tree.body)
    classes = {node.name: node for node in statements if isinstance(node, ast.ClassDef)}

    def attribute(name: str, owner: str, seen: frozenset[str]) -> ast.expr | None:
        if owner not in classes or owner in seen:
            return None
        for node in reversed(classes[owner].body):
            if isinstance(node, ast.Assign) and name in map(ast.unparse, node.targets):
                return node.value
            if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == name:
                return node.value
        for base in classes[owner].bases:
            base_name = ast.unparse(base).rpartition(".")[2]
            if inherited := attribute(name, base_name, seen | {owner}):
                return inherited
        return None

    def literal(name: str, default: Any) -> Any:
        node = attribute(name, split_reference(reference)[1], frozenset())
        try:
            return default if node is None else ast.literal_eval(node)
        except (ValueError, TypeError):
            return None

    options, exact = literal("options", {}), literal("exact", False)
    if not isinstance(options, dict) or not all(map(_is_option, options, options.values())):
        raise UserError(
            f"{reference}: `options` must be written out, as in {{'keep_rate': 0.5}}: lower-case "
            "names, each with a default that is a number, a text, True, False or None."
        )
    if not isinstance(exact, bool):
        raise UserError(f"{reference}: `exact` must be written out as True or False.")
    return options, exact


def _is_option(name: object, default: object) -> bool:
    is_name = isinstance(name, str) and name.isidentifier() and name.islower() and name[0] != "_"
    is_number = isinstance(default, int | float) and math.isfinite(default)
    return is_name and (is_number or isinstance(default, str | None))
