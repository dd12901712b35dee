import sys

from steadyq.cli import main

sys.exit(main())
