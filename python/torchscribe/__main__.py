"""`python -m torchscribe`."""

import sys

from torchscribe._cli import main

if __name__ == "__main__":
    sys.exit(main())
