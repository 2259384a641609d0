"""Markov chains, seen and hidden, in Beerenwinkel and Siebourg's chapter; docs/textbook.md has the index."""

import numpy as np

import likebayes_pm as lb


def example_17(alpha: float = 0.6, beta: float = 0.9) -> dict:
    """Two states, left with probabilities alpha and beta: the chain settles at (beta, alpha) / their sum."""
    chain = lb.Chain([[1 - alpha, alpha], [beta, 1 - beta]])
    return {"ergodic": chain.ergodic, "stationary": chain.stationary().values}


def example_18(individuals: int = 5) -> dict:
    """Drift fixes an allele with a probability equal to its frequency, here for 0, 1, ... 2N copies."""
    ends = lb.wright_fisher_chain(individuals).absorption_probabilities()
    return {"fixation": ends.sel(into=2 * individuals).values}


def exercise_19() -> dict:
    """Two histories of a patient who is healthy (H) or diseased (D)."""
    patient = lb.Chain([[0.4, 0.6], [0.9, 0.1]], initial=[0.7, 0.3], states="HD")
    histories = {path: float(patient.path_probability(path)) for path in ("DDHHD", "HDHHDH")}
    return histories | {"stationary": patient.stationary().values}


def example_20(alpha: float = 0.1, time: float = 2) -> dict:
    """Jukes and Cantor's model, in which each base becomes each other at the rate alpha."""
    site = lb.ContinuousChain(alpha * (1 - np.eye(4)), states="ACGT")
    return {"transition": site.transition(time).values, "stationary": site.stationary().values}


def example_21(rate: float = 2.5, time: float = 2) -> dict:
    """The probabilities of 0 to 3 mutations in a Poisson process."""
    return {"counts": lb.PoissonProcess(rate).count_probability([0, 1, 2, 3], time=time).values}


def example_22(rate: float = 2.5) -> dict:
    """The wait for a mutation has no memory: one more unit is as likely after two as at the start."""
    longer = lb.PoissonProcess(rate).waiting_probability
    return {"at_the_start": float(longer(1)), "after_two": float(longer(3)) / float(longer(2))}


def exercise_23(alpha: float = 4, beta: float = 1) -> dict:
    """Kimura's model, with transitions at the rate alpha and transversions at beta."""
    rates = [[0, beta, alpha, beta], [beta, 0, beta, alpha], [alpha, beta, 0, beta], [beta, alpha, beta, 0]]
    return {"stationary": lb.ContinuousChain(rates, states="ACGT").stationary().values}


def example_24() -> dict:
    """CACG inside (+) and outside (-) a CpG island. The chapter gives no probabilities, so these are ours."""
    islands = {
        "states": ["-", "+"],
        "emission": "categorical",
        "symbols": "ACGT",
        "initial": [0.6, 0.4],
        "transition": [[0.8, 0.2], [0.3, 0.7]],
        "symbol_probs": [[0.3, 0.2, 0.2, 0.3], [0.1, 0.4, 0.4, 0.1]],
    }
    hidden = lb.hidden_markov("CACG", **islands)
    annotated = lb.hidden_markov("CACG", path=list("+--+"), **islands)
    return {
        "joint": np.exp(lb.log_likelihood(annotated)),
        "marginal": np.exp(lb.log_likelihood(hidden)),
        "viterbi": lb.viterbi(hidden).values,
        "in_island": lb.state_probabilities(hidden).sel(state="+").values,
    }


def example_25() -> dict:
    """The chapter's two peptides: their best alignment, its posterior, and the odds that they are related."""
    x, y = "CTRPNNNTRKSIIRPQIGPGQAFYATGDIGDIRQAHC", "CGRPNNHRIKGLRIGPGRAFFAMGAIRGGEIRQAHC"
    best = lb.align_pair(x, y, method="viterbi")
    return {"rows": best.rows, "posterior": np.exp(best.log_path_probability), "log_odds": best.log_odds}


def example_26() -> dict:
    """A profile without gaps, of four short sites; then one with gaps, which finds 45 globins from four."""
    sites = {"a": "TATAAT", "b": "TATGAT", "c": "TACAAT", "d": "GATAAT"}
    emission = lb.pssm(sites, pseudocounts=1).emission
    profile = lb.build_profile(lb.example_data("globins4.sto"))
    found = lb.search_profile(profile, lb.example_data("globins45.fa"), max_evalue=1e-6)
    return {
        "TATAAT": np.prod([emission.loc[position, base] for position, base in enumerate("TATAAT", 1)]),
        "globins_found": len(found.hits),
    }


def example_30() -> dict:
    """Four columns, each on one of two topologies, with a hidden chain choosing between them."""
    columns = {"a": "ACAG", "b": "ACCT", "c": "GTAG", "d": "GTCT"}
    trees = {"ab": "(a:0.1,b:0.1,(c:0.1,d:0.1):0.2);", "ac": "(a:0.1,c:0.1,(b:0.1,d:0.1):0.2);"}
    model = lb.phylo_hmm(columns, trees, "JC69", branch_length="tree", transition=[[0.9, 0.1], [0.1, 0.9]])
    return {
        "log_likelihood": lb.log_likelihood(model),
        "first_topology": lb.state_probabilities(model, {}).sel(state="ab").values,
    }


if __name__ == "__main__":
    np.set_printoptions(precision=6, suppress=True)
    for case in [value for name, value in globals().items() if name.startswith(("example_", "exercise_"))]:
        print(f"\n{case.__name__}. {case.__doc__}")
        for name, figure in case().items():
            print(f"  {name}: {np.asarray(figure)}")
