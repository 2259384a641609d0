"""Trees that change shape: their messages, and the search for the likeliest."""
