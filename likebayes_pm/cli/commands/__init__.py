"""One module for each command of ``likebayes``."""
