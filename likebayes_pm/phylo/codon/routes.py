"""What a codon model adds to the report and to the folder of ``likebayes run``."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from likebayes_pm.io.tables.writing import write_table
from likebayes_pm.io.trees.newick import write_tree
from likebayes_pm.phylo.codon.likelihood import CodonLikelihood
from likebayes_pm.phylo.codon.sites import site_omegas
from likebayes_pm.phylo.fitted import fitted_tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CodonRoutes(CodonLikelihood):
    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.codon import plots  # Matplotlib is slow to import

        figures = super().figures(result)
        if len(self.labels("site_class")) > 1:
            figures["Selection along the gene"] = plots.plot_site_omegas(
                self.model, result, name=self.rv.name
            )
        if self.tested_omega is not None and not hasattr(result, "point"):
            caption = "How the Bayes factor for this model, against its null, depends on the prior of omega"
            figures[caption] = plots.plot_omega_sensitivity(self.model, result, name=self.rv.name)
        return figures

    def files(self) -> dict[str, Callable[[Any, Path], None]]:
        def write_lengths(analysis: Any, path: Path) -> None:
            write_tree(fitted_tree(self.model, analysis, name=self.rv.name), path, overwrite=True)

        def write_sites(analysis: Any, path: Path) -> None:
            write_table(site_omegas(self.model, analysis, name=self.rv.name), path, overwrite=True)

        by_site = self.has_positive_class and self.tested_omega is not None
        return {"nwk": write_lengths} | ({"sites.csv": write_sites} if by_site else {})
