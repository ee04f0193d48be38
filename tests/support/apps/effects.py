"""Side effects that outlive a worker process: lines in a file."""

import os
from pathlib import Path


class Effects:
    def __init__(self, path=None):
        self.path = Path(path or os.environ["TEST_EFFECTS"])

    def add(self, line):
        """Record an effect, and give how often it has now happened."""
        with self.path.open("a") as file:
            file.write(f"{line}\n")
        return self.lines.count(line)

    @property
    def lines(self):
        return self.path.read_text().splitlines() if self.path.exists() else []
