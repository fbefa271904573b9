import sys

from gen2balance.cli import main

sys.exit(main())
