"""A build's checks and requirements as JUnit XML."""

from estigen.building.assessment.metrics import Metrics
from estigen.templates import render


def junit_xml(metrics: Metrics) -> bytes:
    cases = [
        ("verification", f"{check['runner']}: {check['name']}", check["passed"], check["detail"])
        for check in metrics["verification"]["checks"]
    ]
    for entry in metrics["requirements"]:
        title = entry["demand"] + (f", on {entry['scored_on']}" if entry["measured"] else "")
        cases.append(("requirements", title, entry["passed"], entry["finding"]))
    failures = sum(not passed for _, _, passed, _ in cases)
    text = render("junit.xml.j2", name=metrics["name"], cases=cases, failures=failures)
    # XML has no way to write a control character.
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text).encode()
