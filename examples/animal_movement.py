"""When does an animal rest, and when does it travel? Steps and turns from the simulated fixes of three animals."""

import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb

rng = np.random.default_rng(1)
travelling = (rng.random(900) < 0.08).cumsum() % 2 == 1
lengths = np.where(travelling, rng.gamma(4, 0.5, 900), rng.gamma(1, 0.3, 900))
turns = np.where(travelling, rng.vonmises(0, 3, 900), rng.vonmises(np.pi, 0.7, 900))
place = np.cumsum(lengths * np.exp(1j * turns.cumsum()))
fixes = pd.DataFrame({"animal": np.repeat(["ada", "bo", "cy"], 300), "x": place.real, "y": place.imag})
fixes["time"] = np.tile(pd.date_range("2024-06-01", periods=300, freq="h"), 3)
fixes.loc[rng.random(900) < 0.03, ["x", "y"]] = np.nan  # a failed fix keeps its row

# Each row gets the step to the next fix, and the turn from the previous step to that one.
move = -fixes.groupby("animal")[["x", "y"]].diff(-1)
fixes["step"] = np.hypot(move["x"], move["y"])
heading = np.arctan2(move["y"], move["x"]).where(fixes["step"] > 0)
fixes["angle"] = (heading.groupby(fixes["animal"]).diff() + np.pi) % (2 * np.pi) - np.pi

model = lb.hidden_markov(
    fixes,
    ["resting", "travelling"],
    ordered=True,
    emission={"step": pm.Gamma, "angle": pm.VonMises},
    by="animal",
    index="time",
    initial="stationary",
)
fit = lb.fit_ml(model)
print(lb.summary(fit))
print(lb.state_segments(model, fit).drop(columns=["lower", "upper"]).head(3))
lb.plot_states(model, fit, sequence="ada").savefig("animal_movement.png")
