"""Runs `verify`, and picks from its report."""

import json


def verify(dataset, *options):
    outcome = dataset.run("verify", "--json", *options)
    report = json.loads(outcome.stdout)
    report["checks"] = {check["check"]: check for check in report["checks"]}
    assert outcome.returncode == any(check["found"] for check in report["checks"].values())
    return report


def statuses(report, wanted):
    return [name for name, check in report["checks"].items() if check["status"] == wanted]


def findings(report, check):
    """Each one's object, member or row, and column; and all their causes."""
    assert statuses(report, "failed") == [check]
    found = report["checks"][check]["findings"]
    places = [(one["object"], one["member"] or one["row"], one["column"]) for one in found]
    return places, "\n".join(one["cause"] for one in found)
