"""`python -m numhlo`."""

from numhlo.cli import main

raise SystemExit(main())
