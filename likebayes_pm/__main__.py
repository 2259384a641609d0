"""``python -m likebayes_pm`` is the ``likebayes`` command."""

from likebayes_pm.cli.app import main

if __name__ == "__main__":
    raise SystemExit(main())
