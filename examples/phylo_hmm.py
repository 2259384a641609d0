"""Two hidden Markov chains along an alignment: conserved elements, and recombination breakpoints."""

import likebayes_pm as lb

model = lb.catalogue("conserved_elements")["conserved elements"]
posterior = lb.sample(model, 500, chains=2, random_seed=1, progressbar=False, log_likelihood=False)
print(lb.summary(posterior))
elements = lb.state_segments(model, posterior, "conserved")
print(elements)
lb.write_bed(elements, "conserved.bed", overwrite=True)
lb.plot_state_track(model, posterior).savefig("conservation.png")

model = lb.catalogue("recombination")["recombination"]
posterior = lb.sample(model, 500, chains=2, random_seed=1, progressbar=False)
print(lb.breakpoints(model, posterior).to_string())
lb.plot_state_track(model, posterior).savefig("recombination.png")
