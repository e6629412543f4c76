"""One epoch of a Tsetlin machine on generated images."""

from functools import partial
from typing import Any

import machines
import report
import workloads

from .timing import figure, open_devices, timed

MACHINES: dict[str, dict[str, Any]] = {
    "sequential": {},
    "batches of 32": {"batch_size": 32},
    "convolution, batches of 32": {"batch_size": 32, "patch": 10, "input_shape": (28, 28)},
}


def run(devices: list[str], is_small: bool) -> None:
    _kept_open = open_devices(devices)
    X, y, X_test, y_test = workloads.images(40 if is_small else 20_000)
    clauses = 2 if is_small else machines.CLAUSES
    columns = ["Machine", "Device", "Epoch, s", "Batch, µs a row", "Test accuracy"]
    report.heading(f"Tsetlin machines on {len(y):,} images", columns)
    for name, options in MACHINES.items():
        fingerprints = set()
        for device in ("cpu", *devices):
            machine = machines.plain(device=device, n_clauses=clauses, **options)
            seconds, _ = timed(partial(machine.fit, X, y))
            model = machine.model_.to(device)
            batch_seconds, predicted = timed(partial(model.predict, X_test))
            figures = map(figure, [seconds, 1e6 * batch_seconds / len(y_test)])
            report.row([name, device, *figures, f"{(predicted == y_test).mean():.4f}"])
            fingerprints.add(model.fingerprint)
        if len(fingerprints) > 1:
            raise SystemExit(f"the devices gave different machines under {name}")
