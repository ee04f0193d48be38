"""The script that starts a supervisor: `launch.py SERVICE DATA_DIR PROGRAM`."""

import sys
from pathlib import Path
from types import ModuleType
from typing import cast

if __name__ == "__main__":
    # A supervisor needs only the standard library. Standing in for the package keeps its
    # `__init__`, and the SDK behind that, out of the start time and memory of every service.
    package = ModuleType("helix_workers.embedded")
    package.__path__ = [str(Path(__file__).parent)]
    sys.modules[package.__name__] = package

    from helix_workers.embedded.folder import Folder, Service
    from helix_workers.embedded.supervisor import detach

    service, data_dir, program = sys.argv[1:]
    detach(Folder(cast(Service, service), Path(data_dir)), Path(program))
