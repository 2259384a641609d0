"""Is sequencing depth as even as random reads would make it? Poisson against negative binomial coverage."""

from pathlib import Path

import pymc as pm

import likebayes_pm as lb


def build(histogram: Path | None = None, least: int = 0, most: int | None = None) -> dict[str, pm.Model]:
    """Two models of a depth histogram, each of which reports the share left unsequenced.

    Parameters
    ----------
    histogram
        A file of depths and their numbers of sites. The default is 1,010 exome sites of one person.
    least
        The least depth to fit; 1 if uncovered sites are not listed.
    most
        The greatest depth to fit, to leave out repeats.
    """
    table = lb.read_table(histogram or lb.example_data("na12878_exome_depth.csv"))
    return {
        "even": lb.read_depth(table, truncate=(least, most)),
        "uneven": lb.read_depth(table, alpha="free", truncate=(least, most)),
    }
