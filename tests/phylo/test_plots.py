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


def bushy_tree(tips):
    """With many branches too short to hold a label."""
    rng = np.random.default_rng(tips)
    parts = [f"Genus_species_{tip}:{rng.exponential(0.05)}" for tip in range(tips)]
    while len(parts) > 3:
        first, second = (parts.pop(rng.integers(len(parts))) for _ in range(2))
        parts.append(f"({first},{second}){rng.integers(50, 101)}:{rng.gamma(0.4, 0.05)}")
    return lb.as_tree(f"({','.join(parts)});")


@pytest.mark.parametrize("tips", [10, 80, pytest.param(500, marks=pytest.mark.slow)])
def test_every_name_and_support_is_legible_and_covers_no_other(tips):
    figure = lb.plot_tree(bushy_tree(tips))
    figure.draw_without_rendering()
    texts = figure.axes[0].texts
    assert len(texts) == 2 * tips - 3
    assert min(text.get_fontsize() for text in texts) >= 5.5
    # A text's extent has room for descenders and leading, which digits do not use.
    boxes = [text.get_window_extent().expanded(1, 0.6) for text in texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())


def test_a_tree_is_rooted_ladderised_and_coloured(tmp_path):
    (table := tmp_path / "groups.csv").write_text("species,family\nb,ants\nc,ants\ne,bees\n")
    newick = "((d:1,(b:1,c:1)60:1)95:1,e:1,a:1);"
    axes = lb.plot_tree(newick, outgroup="e", groups=table, min_support=70).axes[0]
    texts = {text.get_text(): text for text in axes.texts}
    assert sorted(texts) == ["95", *"abcde"]
    assert sorted("abcde", key=lambda tip: texts[tip].xy[1]) == list("eadbc")
    assert len({texts[tip].get_color() for tip in "abcde"}) == 3
    assert texts["b"].get_color() == texts["c"].get_color()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["ants", "bees"]
    with pytest.warns(UserWarning, match="rooted on 'b'"):
        lb.plot_tree(newick, outgroup=["b", "e"])
    with pytest.raises(lb.InputError, match="none of the tips"):
        lb.plot_tree(newick, groups={"ants": ["B"]})
