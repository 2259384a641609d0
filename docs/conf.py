"""Sphinx's settings. Build the site with ``./run sphinx-build -W docs site``, and open site/index.html."""

import sys
from pathlib import Path

import likebayes_pm

sys.path += [str(Path(__file__).parent), str(Path(__file__).parent / "_sphinx")]

project = "likebayes_pm"
release = likebayes_pm.__version__

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinx-mathjax-offline",  # equations show without a network
    # Ours, in _sphinx/
    "api_reference",
    "repository_pages",
]

nb_execution_mode = "off"  # the pages hold their output; refresh.py renews it
myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 4

default_role = "py:obj"  # in a docstring, `name` links to that name's entry
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autodoc_inherit_docstrings = False
autosummary_generate = False
add_module_names = False
toc_object_entries_show_parents = "hide"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
napoleon_use_param = False  # so "cores, client" stays one entry

html_theme = "pydata_sphinx_theme"
html_title = f"{project} {release}"
html_theme_options = {
    "navbar_center": [],
    "secondary_sidebar_items": ["page-toc"],
    "footer_start": ["sphinx-version"],
}
html_sidebars = {"**": ["contents"]}
templates_path = ["_sphinx/templates"]
html_static_path = ["_sphinx/static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
copybutton_selector = "div:not(.highlight-text) > div.highlight pre"
copybutton_exclude = ".gp, .go"  # a doctest's prompts and output
