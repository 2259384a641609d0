"""The report of a comparison.

`content` gathers its sentences, `tables` and `methods`; `figures` embeds the plots; and `writing` fills the
templates.
"""
