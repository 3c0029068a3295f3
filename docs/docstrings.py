"""Prepares jamp's source for mkdocstrings."""

import enum
import inspect
import re

import griffe

DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
INLINE_CODE = re.compile(r"(`[^`]*`)")


def as_markdown(docstring: str) -> str:
    """Fence the doctests, and keep formulas in prose from being read as emphasis or links."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        if not paragraph.startswith((">>>", "    ")):
            parts = INLINE_CODE.split(paragraph)
            parts[::2] = [re.sub(r"([*\[\]])", r"\\\1", prose) for prose in parts[::2]]
            paragraph = "".join(parts)
        paragraphs.append(DOCTEST.sub(r"```pycon\n\g<0>\n```", paragraph))
    return "\n\n".join(paragraphs)


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_) -> None:
        if obj.docstring:
            obj.docstring.value = as_markdown(obj.docstring.value)

    def on_class_members(self, *, cls: griffe.Class, **_) -> None:
        """Equinox writes a module's `__init__` when it is imported, so the source shows none."""
        if "__init__" in cls.members or not cls.parent.is_module:
            return
        made = griffe.dynamic_import(cls.path)
        if issubclass(made, Exception | enum.Enum | dict):
            return
        parameters = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
        for parameter in inspect.signature(made).parameters.values():
            kind = griffe.ParameterKind[parameter.kind.name.lower()]
            default = None if parameter.default is parameter.empty else repr(parameter.default)
            parameters.append(griffe.Parameter(parameter.name, kind=kind, default=default))
        init = griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
        cls.set_member("__init__", init)
