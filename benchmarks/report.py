"""A run's results as Markdown."""

from typing import Any

from benchmarks.catalog import SYSTEMS, WORKLOADS
from benchmarks.medians import Medians
from benchmarks.targets import other_ratios, targets


def render(results: dict[str, Any]) -> str:
    medians = Medians(results["trials"])
    tables = [figures_table(medians), targets_table(medians), ratios_table(medians)]
    parts = [heading(results), *tables, troubles(medians)]
    return "\n\n".join(filter(None, parts))


def heading(results: dict[str, Any]) -> str:
    hardware = results["hardware"]
    caveat = "" if results["scale"] == 1 else " The targets are meant for scale 1."
    return (
        f"Median of {results['repeat']} at scale {results['scale']:g}, on {hardware['cores']} cores"
        f" ({hardware['processor']}), PostgreSQL {results['server']['server_version']},"
        f" {results['versions']['python']}.{caveat}"
    )


def figures_table(medians: Medians) -> str:
    ran = {name for trial in medians.trials for name in (trial["workload"], trial["system"])}
    systems = [system for system in SYSTEMS if system in ran]

    def cell(workload: str, figure: str, system: str) -> str:
        if medians.failed(workload, system):
            return "failed"
        return number(medians.of(workload, figure, system))

    rows = [
        [label, *(cell(workload.name, figure, system) for system in systems)]
        for workload in WORKLOADS
        if workload.name in ran
        for figure, label in workload.labels.items()
    ]
    return table([["Work", *systems], ["---", *["--:"] * len(systems)], *rows])


def targets_table(medians: Medians) -> str:
    rows = [
        [target.label, number(target.value), f"{target.comparison} {target.bound}", target.verdict]
        for target in targets(medians)
        if target.value is not None
    ]
    measured = table([["stepwell", "Measured", "Target", ""], ["---", "--:", "---", "---"], *rows])
    return f"{measured}\n\nTargets not measured: {len(targets(medians)) - len(rows)}."


def ratios_table(medians: Medians) -> str:
    rows = [[label, number(value)] for label, value in other_ratios(medians).items()]
    return table([["stepwell, with no target", "Measured"], ["---", "--:"], *rows]) if rows else ""


def troubles(medians: Medians) -> str:
    lines = []
    for trial in medians.trials:
        if "error" in trial:
            lines.append(f"- {trial['system']} failed in {trial['workload']}: {trial['error']}")
        elif log := trial["log"].strip():
            lines.append(
                f"- {trial['system']} warned in {trial['workload']}: {log.splitlines()[-1]}"
            )
    return "\n".join(dict.fromkeys(lines))


def table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
