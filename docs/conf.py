"""Sphinx's settings for the documentation site, which `make docs` builds."""

from pytest_qnnval.version import VERSION

project = "pytest-qnnval"
release = VERSION
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
html_copy_source = False

# Pages link to headings as they do on a code host, so that they read the same in both places.
myst_heading_anchors = 3

# Docstrings put code in single backticks.
default_role = "literal"
autodoc_member_order = "bysource"
# Sphinx would spell out `Inputs` over ten lines in each signature. The docstrings say what each argument takes.
autodoc_typehints = "none"
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 100
