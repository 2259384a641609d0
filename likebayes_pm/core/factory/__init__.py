"""What every model factory is written with.

`building` gives the model, its dimensions and its data. `parameters` applies the one rule for a parameter, within
one of the `supports`. `priors`, `scales` and `ordering` hold the default priors that families share.
"""
