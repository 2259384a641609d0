"""Where the catalogue and the example data are, in a wheel and in a checkout."""

from pathlib import Path

from likebayes_pm.core.errors import choose

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

CATALOGUE = _ROOT / "models"
EXAMPLE_DATA = _ROOT / "examples" / "data"


def example_data(name: str) -> Path:
    """The path of a data file that comes with the library. Each has its credit beside it, in a ``.credit`` file.

    Parameters
    ----------
    name
        The file's name.

    Returns
    -------
    pathlib.Path

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> len(lb.read_alignment(lb.example_data("primates.nex")).taxa)
    12
    """
    return EXAMPLE_DATA / choose("name", name, sorted(path.name for path in EXAMPLE_DATA.iterdir()))
