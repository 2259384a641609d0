"""Figures of trees and site rates."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import likebayes_pm as lb

PRIMATES = lb.read_alignment(lb.example_data("primates.nex"))
TREE = lb.read_tree(lb.example_data("primates.nwk"))


def test_figures_show_the_estimates():
    model = lb.phylogeny(PRIMATES, TREE, "JC+G", branch_length="tree", gamma_shape=0.4)
    axes = lb.plot_tree(model).axes[0]
    tips = {text.get_text(): text.xy[0] for text in axes.texts}
    assert tips["Tarsius_syrichta"] == pytest.approx(0.5733938651)
    points = lb.plot_site_rates(model).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(points, lb.site_rates(model)["mean"])
    lb.plot_tree("('$\\\\bad{$',b,c);").canvas.draw()


def test_figures_draw_on_given_axes():
    model = lb.phylogeny(PRIMATES, TREE, "JC+G", branch_length="tree", gamma_shape=0.4)
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert lb.plot_tree(model, ax=left) is lb.plot_site_rates(model, ax=right) is figure
    assert {text.get_text() for text in left.texts} >= set(PRIMATES.taxa)
    assert len(right.lines[0].get_ydata()) == PRIMATES.n_sites
