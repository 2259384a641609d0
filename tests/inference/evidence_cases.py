"""The reference evidence cases, written as a user would write them in plain PyMC."""

import numpy as np
import pandas as pd
import pymc as pm


def radiata(table, covariate, conjugate):
    centred = (table[covariate] - table[covariate].mean()).to_numpy()
    with pm.Model() as model:
        tau = pm.Gamma("tau", 3, 180000)
        a = pm.Normal("a", 3000, tau=0.06 * tau if conjugate else 1e-6)
        b = pm.Normal("b", 185, tau=6 * tau if conjugate else 1e-4)
        pm.Normal("y", a + b * pm.Data("c", centred), tau=tau, observed=table["y"].to_numpy(float))
    return model


def pima(table, covariates, sd):
    scaled = ((table[covariates] - table[covariates].mean()) / table[covariates].std()).to_numpy()
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, pm.Data("sd", sd), shape=len(covariates) + 1)
        pm.Bernoulli("type", logit_p=beta[0] + scaled @ beta[1:], observed=table["type"].to_numpy())
    return model


def hierarchical_normal(y, free_mean):
    with pm.Model() as model:
        mu = pm.Normal("mu") if free_mean else 0.0
        theta = pm.Normal("theta", mu, pm.InverseGamma("tau2", 1, 1) ** 0.5, shape=len(y))
        pm.Normal("y", theta, 1, observed=y)
    return model


EIGHT_SCHOOLS = -31.311347352295602  # theta and mu integrated exactly, tau by quadrature
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def eight_schools(centred, effects=EFFECTS):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
        pm.Normal("y", theta, ERRORS, observed=effects)
    return model


def galaxies(velocity, components, equal_variances, **ordering):
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.ones(components))
        means = pm.Normal("means", 20, 10, shape=components, **ordering)
        variance = pm.InverseGamma("variance", 3, 20, shape=() if equal_variances else components)
        pm.NormalMixture("velocity", weights, means, sigma=variance**0.5, observed=velocity)
    return model


def reference_models(shared, reference):
    """A function that builds each case's model, its true log evidence and the tolerance, by name."""

    def load(name):
        case = reference("evidence", name)
        return pd.read_csv(shared / case["data"][0]), case

    cases = {}
    for name in ("radiata_conjugate_friel_wyse", "radiata_conjugate", "radiata_independent"):
        table, case = load(name)
        for c in "xz":
            cases[f"{name}.{c}"] = (
                radiata,
                (table, c, "conjugate" in name),
                case["expect"][f"log_ml_{c}"],
                0.05,
            )
    for name in (f"pima_model{m}_tau{tau}" for m in (1, 2) for tau in ("0.01", "1")):
        table, case = load(name)
        sd = 10.0 if name.endswith("0.01") else 1.0
        cases[name] = (pima, (table, case["given"]["covariates"], sd), case["expect"]["log_ml"], 0.05)
    table, case = load("hierarchical_normal")
    for h in (0, 1):
        arguments = (table.iloc[:, -1].to_numpy(), h)
        cases[f"hierarchical_normal.h{h}"] = (
            hierarchical_normal,
            arguments,
            case["expect"][f"log_ml_h{h}"],
            0.05,
        )
    for form in ("centred", "non_centred"):
        cases[f"eight_schools.{form}"] = (eight_schools, (form == "centred",), EIGHT_SCHOOLS, 0.05)
    for name in ("galaxy_2_equal_variances", "galaxy_3_equal_variances", "galaxy_3_unequal_variances"):
        table, case = load(name)
        arguments = (table.iloc[:, -1].to_numpy(), int(name[7]), "_equal" in name)
        cases[name] = (galaxies, arguments, case["expect"]["log_ml"], 0.15)
    return cases
