"""Chooses the device of an external model, under the policy of docs/deployment/devices.md."""

from .._errors import DeviceError
from .common import Adapter, ExternalJob, Placement, Probe


def placement_from_probe(name: str, request: str, probe: Probe) -> Placement:
    """Chooses a device from the probe for any request but `cpu`."""
    if probe.device:
        chosen = "chosen by auto, as its library can use it"
        return Placement(probe.device, chosen if request == "auto" else "as requested", [])
    if request == "auto":
        return Placement("cpu", f"chosen by auto, as {probe.problem.partition('. ')[0]}", [])
    raise DeviceError(f"{name} cannot use the device {request}: {probe.problem}")


def choose_placement(adapter: Adapter, job: ExternalJob) -> Placement:
    """Chooses the job's device, and adds a note on how repeatable the model is."""
    placement = _apply_policy(adapter, job)
    name = adapter.name(job)
    if adapter.is_repeatable(placement.device):
        caveat = f"repeats only with the same version of {adapter.package}, machine and threads"
    else:
        caveat = "may differ in another run, even with the same seed"
    note = {
        "code": "not_repeatable",
        "message": f"{name} is an external model, so the model {caveat}",
    }
    return placement._replace(notes=[*placement.notes, note])


def _apply_policy(adapter: Adapter, job: ExternalJob) -> Placement:
    if fixed := adapter.fixed_placement(job):
        return fixed
    if job.request == "cpu":
        return Placement("cpu", "as requested", [])
    if job.request == "auto" and job.rows * len(job.columns) < adapter.cells_for_gpu:
        reason = "chosen by auto, as no GPU is expected to be faster for a job of this size"
        return Placement("cpu", reason, [])
    if option := adapter.cpu_only(job):
        message = f"{job.family} ran on the CPU, since it cannot take {option} on a GPU"
        note = {"code": "guest_on_cpu", "message": message}
        return Placement("cpu", f"it cannot take {option} on a GPU", [note])
    return placement_from_probe(job.family, job.request, adapter.probe(job.request))
