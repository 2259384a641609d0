"""Turns a page of the manual into a Jupyter notebook, in the current folder.

    ./run python docs/notebook_of.py docs/tutorials/hardy-weinberg.md

Each Python block becomes a cell, and the text and figure under it become that cell's output.
"""

import base64
import sys
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from refresh import EXAMPLE

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def notebook_of(text: str, folder: Path) -> nbformat.NotebookNode:
    """The notebook of a page's text. The paths of its figures start from `folder`."""
    cells, position = [], 0
    for example in EXAMPLE.finditer(text):
        outputs = []
        if example["output"]:
            outputs.append(new_output("stream", name="stdout", text=example["output"]))
        if example["image"]:
            image = base64.b64encode((folder / example["image"]).read_bytes()).decode()
            outputs.append(new_output("display_data", {"image/png": image}))
        cells.append(new_markdown_cell(text[position : example.start()].strip()))
        cells.append(new_code_cell(example["code"].strip(), outputs=outputs))
        position = example.end()
    cells.append(new_markdown_cell(text[position:].strip()))
    return new_notebook(cells=[cell for cell in cells if cell.source], metadata={"kernelspec": KERNEL})


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        notebook = notebook_of(page.read_text(encoding="utf-8"), page.parent)
        try:
            with open(f"{page.stem}.ipynb", "x", encoding="utf-8") as file:
                nbformat.write(notebook, file)
        except FileExistsError as error:
            sys.exit(f"{error.filename} exists, and may hold your own work. Move it away first.")
