"""`python -m helix_workers.cli` is `helix`."""

from helix_workers.cli import main

if __name__ == "__main__":
    main()
