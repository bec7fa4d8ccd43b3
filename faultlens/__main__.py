"""`python -m faultlens` is the `faultlens` command."""

import sys

from faultlens.core.cli.main import main

sys.exit(main())
