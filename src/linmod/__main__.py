import sys

from linmod.cli import main

sys.exit(main())
