"""Where one guest runs, under the policy of docs/devices.md."""

from typing import NamedTuple

from .._errors import DeviceError
from .common import Guest, Job, Probe


class Berth(NamedTuple):
    device: str
    reason: str
    notes: list[dict[str, str]]


def settle(name: str, request: str, found: Probe) -> Berth:
    """From a probe for any request but `cpu`."""
    if found.device:
        chosen = "chosen by auto, as its library can use it"
        return Berth(found.device, chosen if request == "auto" else "as requested", [])
    if request == "auto":
        return Berth("cpu", f"chosen by auto, as {found.problem.partition('. ')[0]}", [])
    raise DeviceError(f"{name} cannot use the device {request}: {found.problem}")


def berth(guest: Guest, job: Job) -> Berth:
    found, name = _chosen(guest, job), guest.name(job)
    if guest.is_repeatable(found.device):
        what = f"repeats only with the same version of {guest.package}, machine and threads"
    else:
        what = "may differ in another run, even with the same seed"
    note = {"code": "not_repeatable", "message": f"{name} is a guest, so the model {what}"}
    return found._replace(notes=[*found.notes, note])


def _chosen(guest: Guest, job: Job) -> Berth:
    if own := guest.own_berth(job):
        return Berth(*own, [])
    if job.request == "cpu":
        return Berth("cpu", "as requested", [])
    if job.request == "auto" and job.rows * len(job.columns) < guest.cells_for_gpu:
        why = "chosen by auto, as no GPU is expected to be faster for a job of this size"
        return Berth("cpu", why, [])
    if option := guest.cpu_only(job):
        message = f"{job.guest} ran on the CPU, since it cannot take {option} on a GPU"
        note = {"code": "guest_on_cpu", "message": message}
        return Berth("cpu", f"it cannot take {option} on a GPU", [note])
    return settle(job.guest, job.request, guest.probe(job.request))
