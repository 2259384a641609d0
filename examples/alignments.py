"""The textbook's two peptides aligned with their uncertainty, then a globin profile searched and drawn."""

import math

import likebayes_pm as lb

x, y = "CTRPNNNTRKSIIRPQIGPGQAFYATGDIGDIRQAHC", "CGRPNNHRIKGLRIGPGRAFFAMGAIRGGEIRQAHC"
alignment = lb.align_pair(x, y)
print(alignment)
best = lb.align_pair(x, y, method="viterbi")
print(f"\nEven the best path has a posterior probability of only {math.exp(best.log_path_probability):.3f}.")
for rows in alignment.sample(2, random_seed=1):
    print("\nA sampled alignment:", *rows, sep="\n")
lb.plot_dots(alignment).savefig("peptide_dots.png")

print(lb.summary(lb.sample(lb.pair_hmm(x, y), random_seed=1, progressbar=False)))

profile = lb.build_profile(lb.example_data("globins4.sto"))
found = lb.search_profile(profile, lb.example_data("globins45.fa"))
print(found)
print(found.domains.head())
print(lb.align_to_profile(profile, lb.example_data("globins45.fa")))
lb.plot_logo(profile).savefig("globin_logo.png")
