"""Writes the API reference: a page for each namespace, with every name in its ``__all__``."""

import inspect
from pathlib import Path
from types import ModuleType

import pymc as pm

import likebayes_pm as lb

INTRODUCTION = """\
After ``import likebayes_pm as lb``, every name here is ``lb.name``, except those of ``lb.extend``.
The namespaces group them by subject."""


def heading(text: str, underline: str) -> str:
    return f"{text}\n{underline * len(text)}\n"


def summary(namespace: ModuleType) -> str:
    return " ".join(namespace.__doc__.partition("\n\n")[0].split())


def kind(value: object) -> str:
    if inspect.isclass(value):
        return "Distributions" if issubclass(value, pm.Distribution) else "Classes"
    return "Functions" if inspect.isroutine(value) else "Constants"


DIRECTIVES = {
    "Functions": ".. autofunction:: {}\n",
    "Classes": ".. autoclass:: {}\n   :members:\n   :undoc-members:\n",
    "Distributions": ".. autoclass:: {}()\n   :members: dist\n   :undoc-members:\n",
    "Constants": ".. py:data:: {}\n",
}


def namespace_page(namespace: ModuleType) -> str:
    home = lb if set(namespace.__all__) <= set(lb.__all__) else namespace
    kinds = {name: kind(getattr(namespace, name)) for name in sorted(namespace.__all__)}
    parts = [heading(namespace.__name__.replace("likebayes_pm", "lb"), "="), summary(namespace) + "\n"]
    parts.append(f".. currentmodule:: {home.__name__}\n")
    for title, directive in DIRECTIVES.items():
        names = [name for name in kinds if kinds[name] == title]
        if names:
            parts.append(heading(title, "-"))
            if title != "Constants":
                parts.append(
                    ".. autosummary::\n   :signatures: none\n\n" + "".join(f"   {n}\n" for n in names)
                )
            parts += [directive.format(name) for name in names]
    return "\n".join(parts)


def write_reference(app) -> None:
    listed = {name: getattr(lb, name) for name in {*vars(lb), *dir(lb)} if not name.startswith("_")}
    namespaces = {
        name: value
        for name, value in sorted(listed.items())
        if inspect.ismodule(value) and hasattr(value, "__all__")
    }
    folder = Path(app.srcdir, "generated", "api")
    folder.mkdir(parents=True, exist_ok=True)
    index = [heading("API reference", "="), INTRODUCTION + "\n"]
    for name, namespace in namespaces.items():
        (folder / f"{name}.rst").write_text(namespace_page(namespace), encoding="utf-8")
        index.append(f":doc:`{name}`\n   {summary(namespace)}\n")
    index.append(".. toctree::\n   :hidden:\n   :glob:\n\n   *\n")
    (folder / "index.rst").write_text("\n".join(index), encoding="utf-8")


def setup(app):
    app.connect("builder-inited", write_reference)
