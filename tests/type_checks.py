"""Checks the type annotations of the source, array shapes included, while the tests run.

jaxtyping's own import hook checks every call, and builds a new checker whenever a nested function
is defined. This one builds a function's checker once, when it is first called, and uses it only
for a call whose types and shapes are new. The check follows the call, to cover the result too.
"""

import ast
import dataclasses
import functools
import importlib.machinery
import sys
import threading

import beartype
import jaxtyping

_checkers, _passed, _thread = {}, set(), threading.local()


def install(*packages):
    """Put `checked` on every function and class of these packages that is imported from now on."""

    class Finder(importlib.machinery.PathFinder):
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            if name.partition(".")[0] not in packages:
                return None
            spec = super().find_spec(name, path, target)
            if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
                spec.loader = _Loader(name, spec.origin)
            return spec

    assert not set(packages) & set(sys.modules), "It is too late to check these packages."
    sys.meta_path.insert(0, Finder)


def checked(function):
    """Return a function that raises a `jaxtyping.TypeCheckError` if its annotations do not hold.

    Given a data class, it does that for its `__init__`.
    """
    if isinstance(function, type):
        if dataclasses.is_dataclass(function) and "__init__" in vars(function):
            function.__init__ = checked(function.__init__)
        return function
    place = function.__module__, function.__qualname__, function.__code__.co_firstlineno

    @functools.wraps(function)
    def wrapper(*arguments, **named):
        __tracebackhide__ = True
        result = function(*arguments, **named)
        call = place, *map(_kind, (result, *arguments, *named.values())), *named
        if call not in _passed:
            if place not in _checkers:
                _checkers[place] = _checker(function)
            results = vars(_thread).setdefault("results", [])
            results.append(result)  # It is a stack, as a check may call a checked property.
            try:
                _checkers[place](*arguments, **named)
            finally:
                results.pop()
            _passed.add(call)
        return result

    return wrapper


def _checker(function):
    """Return a checked function with the same signature, which returns the latest result."""
    stand_in = functools.wraps(function)(lambda *_, **__: _thread.results[-1])
    return jaxtyping.jaxtyped(stand_in, typechecker=beartype.beartype)


def _kind(value, depth=2):
    """Return what a check can depend on. Of a container, that is the kinds of its first items."""
    kind = type(value)
    if kind in (str, int):  # A `Literal` or a shape may name the value.
        return value
    if hasattr(kind, "ndim") and hasattr(kind, "dtype"):
        return kind, value.shape, value.dtype
    if depth and kind in (tuple, list, dict):
        items = value.items() if kind is dict else value
        return kind, *(_kind(item, depth - 1) for item, _ in zip(items, range(4), strict=False))
    return value if isinstance(value, type) else kind


class _Loader(importlib.machinery.SourceFileLoader):
    def get_code(self, name):
        """Compile the module with its decorators. The bytecode on disk is for other processes."""
        tree = ast.parse(self.get_data(self.path), self.path)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                decorator = ast.copy_location(ast.Name("__checked__", ast.Load()), node)
                # It must see a function before `custom_vjp` does, and a class after `dataclass`.
                index = len(node.decorator_list) if isinstance(node, ast.FunctionDef) else 0
                node.decorator_list.insert(index, decorator)
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module):
        module.__checked__ = checked
        super().exec_module(module)
