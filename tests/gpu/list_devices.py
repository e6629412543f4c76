"""For scripts/gpu-check: prints the versions in use, and writes the devices to a JSON file."""

import json
import platform
import sys
from pathlib import Path

import tabmill

if __name__ == "__main__":
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(f"tabmill {tabmill.__version__} from {Path(tabmill.__file__).parent}")
    devices = tabmill.devices()
    print(f"cpu: {devices[0]['hardware']}")
    Path(sys.argv[1]).write_text(json.dumps(devices))
