"""What the tests of file formats share."""

import json

import tabmill


class Inspection:
    """What `tabmill inspect` shows of a table."""

    def __init__(self, cli, name, *keys):
        options = [word for key in keys for word in ("--read", key)]
        shown = json.loads(cli("inspect", name, "--json", *options).stdout)
        self.format = shown["format"]
        self.rows = shown["rows"]
        self.dialect = shown["dialect"]
        self.columns = {column["name"]: column for column in shown["schema"]["columns"]}
        self.notes = {note["code"]: note for note in shown["notes"]}


def fingerprint(data, **options):
    """The fingerprint of a small model of `y`, which any misread cell or extra row changes."""
    params = {"boost.n_estimators": 3, "boost.early_stopping": False}
    model = tabmill.fit(data, "y", task="regression", models="boost", params=params, **options)
    return model.fingerprint
