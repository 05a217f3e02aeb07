"""Building the source of a module that defines a class or function of a script or a notebook.

Hosts cannot import a script, and a pickle would not outlive the Python that wrote it. So the
class's text travels, with that of whatever it uses that is not installed.
"""

import ast
import builtins
import dis
import inspect
import linecache
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from runners.base.errors import UserError
from runners.methods.halo.interface import HaloMethod
from runners.user_code.reading import GENERATED_HEADER


def settings_for(root: Callable[..., Any], kind: str) -> dict[str, Any]:
    """Return the settings that name a class or function. One from a user's package brings that."""
    module, name = inspect.getmodule(root), _name_of(root, kind)
    is_exported = getattr(module, name, None) is root
    try:
        return {kind: f"{kind}.py:{name}", f"{kind}_source": {kind: source_of(root, kind)}}
    except UserError:
        if not (module and module.__package__ and is_exported):
            raise
    return {kind: f"{inspect.getfile(root)}:{name}"}


def settings_for_function(function: Callable[..., Any], kind: str) -> dict[str, Any]:
    if not (inspect.isroutine(function) or isinstance(function, type | partial)):
        raise UserError(
            f"Pass the {kind} as a function, not as a {type(function).__name__}, which cannot be "
            "sent to the workers. Make that object inside the function."
        )
    return settings_for(function, kind)


def _name_of(root: Callable[..., Any], kind: str) -> str:
    name: str = getattr(root, "__name__", "")
    return name if name.isidentifier() else f"given_{kind}"


def source_of(root: Callable[..., Any], kind: str = "model") -> str:
    """Return a module that defines `root`, which is the user's model, loss or other `kind`."""
    collector = _Collector()
    try:
        collector.bind(_name_of(root, kind), root)
    except _UnsendableError as error:
        what = "CLASS" if isinstance(root, type) else "FUNCTION"
        advice = f"Put the {kind} in a file, and pass {kind}='FILE.py:{what}'."
        raise UserError(f"The {kind} uses {error}. {advice}") from None
    return "\n\n".join([GENERATED_HEADER, *collector.statements]) + "\n"


class _UnsendableError(Exception):
    """Names what cannot be turned into source."""


class _Collector:
    def __init__(self) -> None:
        self.statements: list[str] = []
        self._bound: dict[str, Any] = {}

    def bind(self, name: str, value: Any) -> None:
        """Add statements after which `name` stands for `value`."""
        if name in self._bound:
            if self._bound[name] is not value:
                raise _UnsendableError(f"two different things called {name}")
            return
        self._bound[name] = value
        if isinstance(value, type) and value.__module__ == HaloMethod.__module__:
            self.statements.append(f"from halograph import {value.__name__} as {name}")
        elif isinstance(value, ModuleType):
            if not _is_installed(value):
                raise _UnsendableError(f"your module {value.__name__}")
            self.statements.append(f"import {value.__name__} as {name}")
        elif isinstance(value, partial):
            self.bind("_partial", partial)
            self.bind(f"_{name}", value.func)
            arguments = f"*{_literal(name, value.args)}, **{_literal(name, value.keywords)}"
            self.statements.append(f"{name} = _partial(_{name}, {arguments})")
        elif isinstance(value, type | FunctionType) and not _is_installed(inspect.getmodule(value)):
            self._define(name, value)
        elif (module := _module_with(value)) is not None:
            self.statements.append(f"from {module} import {value.__name__} as {name}")
        else:
            self.statements.append(f"{name} = {_literal(name, value)}")

    def _define(self, name: str, value: Any) -> None:
        if value.__name__ not in (name, "<lambda>"):
            self.bind(value.__name__, value)
            self.statements.append(f"{name} = {value.__name__}")
            return
        node, functions = _definition(value)
        if isinstance(node, ast.Lambda):  # As in `lambda x, k=k:`, whose `k` has changed since.
            defaults = (_literal(name, default) for default in value.__defaults__ or ())
            node.args.defaults = [ast.parse(text, mode="eval").body for text in defaults]
        visible = dict(functions[0].__globals__ if functions else vars(inspect.getmodule(value)))
        for function in functions:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            visible |= {free: cell.cell_contents for free, cell in cells}
        codes = [function.__code__ for function in functions]
        local_names = {local for code in codes for local in (*code.co_varnames, *code.co_cellvars)}
        global_names = {used for code in codes for used in _names(code)}
        for used in dict.fromkeys(part.id for part in ast.walk(node) if isinstance(part, ast.Name)):
            is_only_local = used in local_names - global_names and not _is_default(node, used)
            if used not in visible or is_only_local:
                continue
            is_builtin = hasattr(builtins, used) and visible[used] is getattr(builtins, used)
            if not is_builtin:
                self.bind(used, visible[used])
        start = f"{name} = " if isinstance(node, ast.Lambda) else ""
        self.statements.append(start + ast.unparse(node))
        if isinstance(node, ast.ClassDef):
            for attribute, changed in _changed_attributes(value, node, visible):
                alias = f"_{name}_{attribute}"
                self.bind(alias, changed)
                self.statements.append(f"{name}.{attribute} = {alias}")


def _changed_attributes(
    owner: type, node: ast.ClassDef, visible: dict[str, Any]
) -> Iterator[tuple[str, Any]]:
    """Yield the constants and classes that were set after `node` had run, as in `Net.K = 5`."""
    written: dict[str, Any] = {}
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            with suppress(Exception):  # The user's own program may raise anything.
                exec(ast.unparse(statement), dict(visible), written)
    for name, value in vars(owner).items():
        is_plain = isinstance(value, int | float | str | list | tuple | dict | type | None)
        is_nested = getattr(value, "__qualname__", "").startswith(f"{owner.__qualname__}.")
        is_same = name in written and repr(written[name]) == repr(value)
        if is_plain and not (is_nested or is_same or name.startswith("__")):
            yield name, value


def _definition(value: Any) -> tuple[ast.AST, list[FunctionType]]:
    """Return the syntax tree that defines a class or function, and the functions in it.

    `inspect` cannot find a notebook's class, but its methods know their cell and line.
    """
    members = vars(value).values() if isinstance(value, type) else [value]
    functions = []
    for member in members:
        getter = getattr(member, "fget", member)  # Of a property.
        unwrapped = inspect.unwrap(getattr(member, "__func__", getter))
        if isinstance(unwrapped, FunctionType):
            functions.append(unwrapped)
    for function in functions:
        code = function.__code__
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
        for node in ast.walk(tree):
            if isinstance(node, ast.Lambda) and _is_lambda_of(node, value):
                return node, [function]
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
                first = min(part.lineno for part in (node, *node.decorator_list))
                if first <= code.co_firstlineno <= (node.end_lineno or first):
                    return node, [function, *functions]
    if isinstance(value, type):
        with suppress(OSError, TypeError):  # A dataclass has no methods of its own.
            return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0], []
    raise _UnsendableError(f"{value.__name__}, whose source cannot be found")


def _is_lambda_of(node: ast.Lambda, value: Any) -> bool:
    """A line may have several, so the code must have an instruction that ends with this body."""
    if value.__name__ != "<lambda>" or value.__code__.co_firstlineno != node.lineno:
        return False
    if any(argument.arg not in value.__code__.co_varnames for argument in node.args.args):
        return False
    body = node.body.body if isinstance(node.body, ast.IfExp) else node.body
    ends = {(last, end) for _, last, _, end in value.__code__.co_positions()}
    return (body.end_lineno, body.end_col_offset) in ends


def _names(code: Any) -> Iterator[str]:
    """Yield the names of the globals that `code` reads."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from _names(constant)


def _is_default(node: ast.AST, name: str) -> bool:
    """Whether `name` occurs in the default value of some argument."""
    for arguments in ast.walk(node):
        if isinstance(arguments, ast.arguments):
            for default in filter(None, (*arguments.defaults, *arguments.kw_defaults)):
                if any(getattr(part, "id", None) == name for part in ast.walk(default)):
                    return True
    return False


def _is_installed(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None)
    if file is None or module.__name__.partition(".")[0] == "halograph":
        return True
    path = Path(file)
    is_in_site = "site-packages" in path.parts or "dist-packages" in path.parts
    return is_in_site or path.is_relative_to(sysconfig.get_path("stdlib"))


def _module_with(value: Any) -> str | None:
    """Return the outermost module that exports `value`, since inner ones get renamed."""
    parts = str(getattr(value, "__module__", None)).split(".")
    name = getattr(value, "__name__", "")
    for end in range(1, len(parts) + 1):
        module_name = ".".join(parts[:end])
        module = sys.modules.get(module_name)
        if hasattr(module, name) and getattr(module, name) is value:
            return module_name
    return None


def _literal(name: str, value: Any) -> str:
    try:
        if ast.literal_eval(repr(value)) == value:
            return repr(value)
    except (ValueError, SyntaxError, RuntimeError):
        pass
    raise _UnsendableError(
        f"the variable {name}, a {type(value).__name__}, which cannot be sent to the workers "
        "unless it is made inside the class or function"
    )
