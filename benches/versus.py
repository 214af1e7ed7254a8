"""Runs Tailrace, Debezium and the floor of Tailrace's libraries in turn, on the same data."""

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import costs
import debezium
import report
import topics
import workloads
from costs import Cost
from launcher import LaunchError
from launcher.tools import BUILD, TARGET
from pipeline import Pipeline, PipelineError
from topics import Topics
from workloads import DATASETS, Workload

HOME = TARGET / "bench"
TOOLS = ("tailrace", "debezium", "floor")
PHASES = ("snapshot", "backlog")
# The data set that comes from --data.
REAL = "real"
# In these, both tools write Debezium's JSON with schemas, and nothing else.
IN_JSON = {f"json_{phase}": ("orders", phase) for phase in PHASES}
DEBEZIUM_SECTION = """
[debezium]
topic_prefix = "{}"
own_events = false
tombstones_on_delete = false
extended_headers = false
include_schema_changes = false
"""
# Each workload's data set and phase.
WORKLOADS = {
    phase if dataset == "orders" else f"{dataset}_{phase}": (dataset, phase)
    for dataset in (*DATASETS, REAL)
    for phase in PHASES
} | IN_JSON

Tool = Callable[[Workload], Cost]


def tailrace(program: Path, in_json: bool, workload: Workload) -> Cost:
    def command(file: Path, run: Topics) -> list[str | Path]:
        if in_json:
            source = file.read_text().partition("[sink]")[0]
            renamed = source.replace(f'"{run.prefix}"', f'"{run.prefix}_own"')
            file.write_text(renamed + DEBEZIUM_SECTION.format(run.prefix))
        return [program, "source", "--once", "-c", file]

    return to_the_end(workload, command)


def floor(workload: Workload) -> Cost:
    [table] = workload.tables
    program, job = BUILD / "examples/floor", "backlog" if workload.after else "snapshot"
    return to_the_end(
        workload, lambda file, run: [program, "-c", file, job, f"dbo.{table}", run.names[table]]
    )


def to_the_end(workload: Workload, command: Callable[[Path, Topics], list[str | Path]]) -> Cost:
    """Runs a program that takes a pipeline file. The broker must bear out the count it logs."""
    options = f'start = "{workload.after}"' if workload.after else ""
    with topics.scratch(workload.database, workload.tables) as run:
        file = Pipeline(run.prefix, HOME / "versus", workload.database, options).file
        cost = costs.measure(command(file, run), file.parent)
        if (held := run.offsets()) < cost.events:
            raise PipelineError(f"{cost.events:,} events were logged, but Kafka has only {held:,}")
        return cost


def alternate(name: str, workload: Workload, tools: dict[str, Tool], runs: int) -> report.Figures:
    measured: dict[str, list[Cost]] = {title: [] for title in tools}
    for _ in range(runs):
        for title, tool in tools.items():
            cost = tool(workload)
            print(f"{name}, {title}: {cost}", file=sys.stderr)
            if cost.events != workload.events:
                raise PipelineError(f"{title} wrote {cost.events:,} of {workload.events:,} events")
            measured[title].append(cost)
    return {title: report.medians(each) for title, each in measured.items()}


def measure(dataset: str, names: list[str], arguments: argparse.Namespace) -> report.Results:
    results = {}
    with workloads.database() as source, ExitStack() as running:
        print(f"making the data set {dataset}", file=sys.stderr)
        if dataset == REAL:
            phases = workloads.fill_from_files(source, arguments.data, arguments.rows)
        else:
            phases = workloads.fill(source, DATASETS[dataset], arguments.rows)
        programs = {"tailrace": BUILD / "tailrace"} if "tailrace" in arguments.tools else {}
        programs |= {str(path): path.resolve() for path in arguments.tailrace}
        rival = None
        if "debezium" in arguments.tools:
            is_large = dataset in DATASETS and DATASETS[dataset].is_large
            extra = debezium.TUNING_FOR_LARGE_EVENTS if is_large else {}
            rival = running.enter_context(debezium.start(debezium.TUNING | extra))
        for name in names:
            workload, in_json = phases[WORKLOADS[name][1]], name in IN_JSON
            tools: dict[str, Tool] = {
                title: partial(tailrace, program, in_json) for title, program in programs.items()
            }
            if "floor" in arguments.tools and dataset == "orders" and not in_json:
                tools["floor"] = floor
            if rival:
                tools["debezium"], rival.writes_json = rival.run, in_json
                rival.warm_up(workload, arguments.warm_up)
            results[name] = alternate(name, workload, tools, arguments.runs)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000, help="scales every workload")
    parser.add_argument("--runs", type=int, default=3, help="of each tool on each workload")
    parser.add_argument("--only", choices=WORKLOADS, nargs="+", default=list(WORKLOADS))
    parser.add_argument("--tools", choices=TOOLS, nargs="*", default=TOOLS)
    parser.add_argument(
        "--tailrace", type=Path, action="append", default=[], help="another build to run too"
    )
    parser.add_argument(
        "--warm-up", type=float, default=40, help="the JVM's CPU seconds before each workload"
    )
    parser.add_argument(
        "--data", type=Path, help="real tables, as for the demo, to add as workloads"
    )
    parser.add_argument("--out", type=Path, default=HOME, help="for results.json and versus.svg")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more")
    results: report.Results = {}
    for dataset in (*DATASETS, REAL) if arguments.data else DATASETS:
        if names := [name for name in arguments.only if WORKLOADS[name][0] == dataset]:
            results |= measure(dataset, names, arguments)
            report.save(results, arguments.out)
    print(report.table(results))


if __name__ == "__main__":
    try:
        main()
    except (LaunchError, PipelineError) as error:
        sys.exit(f"error: {error}")
