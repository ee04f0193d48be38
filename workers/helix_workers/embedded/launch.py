"""The script that starts a supervisor: `launch.py SERVICE DATA_DIR PROGRAM`."""

import sys
from pathlib import Path
from types import ModuleType
from typing import cast

if __name__ == "__main__":
    # A supervisor needs only the standard library. A stub for the package skips its
    # `__init__`, which would add the SDK to the start time and memory of every service.
    package = ModuleType("helix_workers.embedded")
    package.__path__ = [str(Path(__file__).parent)]
    sys.modules[package.__name__] = package

    from helix_workers.embedded.folder import Folder, Service
    from helix_workers.embedded.supervisor import detach

    service, data_dir, program = sys.argv[1:]
    detach(Folder(cast(Service, service), Path(data_dir)), Path(program))
