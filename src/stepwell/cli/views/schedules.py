"""How schedules look: many in a table, or one in full."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from stepwell.cli.views import jobs as job_views
from stepwell.cli.views import layout, terminal
from stepwell.cli.views.layout import Cell
from stepwell.queue.cron.schedule_info import ScheduleInfo
from stepwell.runtime.client.search import JobSummary
from stepwell.runtime.wording import in_zone, missed_rule, relative, status_of

LastJobs = Mapping[int | None, JobSummary]

_STYLES = {"active": "green", "paused": "yellow", "failing": "red", "overdue": "red"}


def print_table(schedules: Sequence[ScheduleInfo], jobs: LastJobs) -> None:
    # A name is never cut, since the other commands take it.
    layout.print_table(
        ["NAME", "STATUS", "FROM", "EXPRESSION", "ZONE", "NEXT", "LAST", "LAST JOB"],
        (_row(schedule, jobs) for schedule in schedules),
        right=[],
        elastic=["ZONE"],
    )


def print_details(schedule: ScheduleInfo, jobs: LastJobs) -> None:
    facts = {
        "schedule": schedule.name,
        "status": status_of(schedule),
        "error": schedule.error and terminal.one_line(schedule.error),
        "from": "app.cron, in code" if schedule.in_code else "set at run time",
        "ticks": f"{terminal.one_line(schedule.expression)} in {schedule.zone}",
        "if missed": missed_rule(schedule),
        "next tick": tick(schedule.next_at, schedule.zone),
        "last tick": tick(schedule.last_at, schedule.zone),
        "last job": schedule.last_job_id and _last_job(schedule, jobs).text,
        "worker": schedule.worker,
        "queue": schedule.queue,
        "partition": schedule.partition,
        "args": schedule.args is not None and job_views.value_text(schedule.args),
    }
    layout.print_rows(layout.labelled(facts))


def tick(at: datetime | None, zone: str) -> str:
    return f"{in_zone(at, zone)} ({relative(at)})" if at else ""


def _row(schedule: ScheduleInfo, jobs: LastJobs) -> list[Cell | str]:
    status = status_of(schedule)
    return [
        schedule.name,
        Cell(status, _STYLES[status]),
        "code" if schedule.in_code else "set",
        schedule.expression,
        schedule.zone,
        *(relative(at) if at else "-" for at in (schedule.next_at, schedule.last_at)),
        _last_job(schedule, jobs),
    ]


def _last_job(schedule: ScheduleInfo, jobs: LastJobs) -> Cell:
    if job := jobs.get(schedule.last_job_id):
        return Cell(f"{job.id} {job.state}", job_views.state_cell(job.state).style)
    return Cell("-" if schedule.last_job_id is None else f"{schedule.last_job_id} not kept", "dim")
