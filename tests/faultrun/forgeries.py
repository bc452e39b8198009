"""For each check, changes to a sound run's evidence that it must notice."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

from faultrun.checks import (
    children,
    isolation,
    jobs,
    limits,
    nodes,
    orms,
    people,
    plans,
    runs,
    spells,
    spending,
)
from faultrun.evidence import ReturnedClaim
from faultrun.faults import Record
from faultrun.workload import prompts
from tests.faultrun import plan_forgeries, spending_forgeries
from tests.faultrun.plan_forgeries import change_job


def key_of(seen, worker):
    return next(job.args["key"] for job in seen.jobs if job.worker == worker)


def a_success(seen, tool):
    """A completed run, the position of that tool's result in it, and the call's key."""
    return next(
        (run, run.messages.index(result), prompts.key_of(call))
        for conversation in seen.runs.values()
        for run in conversation
        for call, result in runs.results_of(run)
        if call.name == tool and not result.is_error and run.state == "completed"
    )


def leave_a_job_executing(seen):
    change_job(seen, key_of(seen, "quick"), state="executing", finished_at=None)


def keep_a_rolled_back_job(seen):
    seen.jobs_by_key[min(seen.journal.rolled_back[0].roots)] = seen.jobs[:1]


def write_twice(seen):
    seen.effects[key_of(seen, "transactional")] *= 2


def write_twice_through_an_orm(seen):
    seen.effects[key_of(seen, "async_asyncpg")] *= 2


def change_writes(seen, worker, **fields):
    ids = {job.id for job in seen.jobs if job.worker == worker}
    for effects in seen.effects.values():
        effects[:] = [each._replace(**fields) if each.job_id in ids else each for each in effects]


def give_django_the_other_driver(seen):
    change_writes(seen, "django_psycopg2", writer="django_psycopg")


def keep_an_orm_at_one_level(seen):
    change_writes(seen, "plain_psycopg", level="read committed")


def keep_a_tool_from_its_orm(seen):
    change_writes(seen, "clerk.tool.async_psycopg", writer=None)


def garble_a_signal(seen):
    change_job(seen, key_of(seen, "listening"), result="another's")


def write_under_another_claim(seen):
    change_job(seen, key_of(seen, "slow"), token=0)


def write_under_another_claim_and_be_unruly(seen):
    change_job(seen, key_of(seen, "slow"), token=0, args={"how": "returns odd text"})


def release_anothers_claim(seen):
    seen.returned_claims.append(ReturnedClaim(1, 1, None, node_registered=True, by_its_node=False))


def rescue_late(seen):
    seen.faults[:] = [Record("kill", 0, began=1, calm_from=1, rescued=22)]


def rob_a_live_node(seen):
    theft = ReturnedClaim(1, 1, nodes.NODE_DIED, node_registered=True, by_its_node=False)
    seen.returned_claims.append(theft)


def fault_of(seen, kind):
    return next(fault for fault in seen.faults if fault.kind == kind)


def stay_read_only(seen):
    fault_of(seen, "read_only_spell").recovered = False


def stay_blocked(seen):
    fault_of(seen, "blocked_server").recovered = False


def pile_up_sessions(seen):
    sessions = fault_of(seen, "blocked_server").sessions
    sessions[min(sessions)] = spells.BUDGET + 1


def block_nobody(seen):
    fault_of(seen, "blocked_server").sessions.clear()


def lower_a_level(seen):
    effects = next(each for each in seen.effects.values() if each[0].level == "repeatable read")
    effects[0] = effects[0]._replace(level="read committed")


def keep_sequences_out_of_transactions(seen):
    for job in seen.jobs:
        if "sequence" in job.features and "key" in job.args:
            effects = seen.effects[job.args["key"]]
            effects[0] = effects[0]._replace(level=None)


def keep_tools_out_of_transactions(seen):
    for key in seen.effects.keys() - seen.jobs_by_key:
        seen.effects[key][0] = seen.effects[key][0]._replace(level=None)


def discard_a_bystander(seen):
    change_job(seen, key_of(seen, "quick"), state="discarded")


def overlook_a_late_commit(seen):
    batch = seen.journal.held[0]
    key = min(key for key in batch.roots if batch.endings.get(key) == "completed")
    change_job(seen, key, started_at=None)


def start_too_soon(seen):
    key = next(key for key in seen.jobs_by_key if key.endswith("/then"))
    change_job(seen, key, started_at=seen.jobs_by_key[key][0].started_at - timedelta(hours=1))


def run_everything_at_once(seen):
    for effects in seen.effects.values():
        effects[0] = effects[0]._replace(began=0)


def fire_a_tick_twice(seen):
    seen.jobs.append(next(job for job in seen.jobs if job.due_at))


def lose_a_tick_of_a_users_schedule(seen):
    ticks = [job for job in seen.jobs if job.args.get("schedule") == "user:2"]
    seen.jobs.remove(sorted(ticks, key=lambda job: job.due_at)[1])


def never_fire_a_users_schedule(seen):
    seen.jobs[:] = [job for job in seen.jobs if job.args.get("schedule") != "user:3"]


def stop_ticking(seen):
    key = key_of(seen, "quick")
    change_job(seen, key, finished_at=seen.jobs_by_key[key][0].finished_at + timedelta(hours=1))


def lose_an_answer(seen):
    run, _, _ = a_success(seen, "look_up")
    run.messages.pop()


def store_half_a_reply(seen):
    run, _, _ = a_success(seen, "look_up")
    run.messages[-1] = replace(run.messages[-1], text=run.messages[-1].text[:-3])


def call_an_answer_partial(seen):
    run, _, _ = a_success(seen, "look_up")
    run.messages[-1] = replace(run.messages[-1], partial=True)


def answer_a_call_twice(seen):
    run, at, _ = a_success(seen, "look_up")
    run.messages.insert(at, run.messages[at])


def lose_a_tools_write(seen):
    del seen.effects[a_success(seen, "charge")[2]]


def have_a_tool_write_twice_through_an_orm(seen):
    seen.effects[a_success(seen, "django_psycopg")[2]] *= 2


def begin_a_child_twice(seen):
    seen.runs[a_success(seen, prompts.DELEGATE)[2]] *= 2


def outlive_a_parent(seen):
    parent, _, key = a_success(seen, prompts.DELEGATE)
    seen.runs[key] = [seen.runs[key][0]._replace(finished_at=parent.finished_at + timedelta(1))]


def cancel_a_child_alone(seen):
    key = a_success(seen, prompts.DELEGATE)[2]
    seen.runs[key] = [seen.runs[key][0]._replace(state="cancelled")]


def forget_a_childs_tokens(seen):
    parent, _, key = a_success(seen, prompts.DELEGATE)
    parent.usage[1] -= seen.runs[key][0].usage[1]


def count_a_kept_reply_as_unkept_too(seen):
    billed = Counter(each.conversation for each in seen.exchanges)
    call, run = next(
        (call, run)
        for call in seen.exchanges
        for run in seen.runs.get(call.conversation, [])
        if billed[call.conversation] == 1 and run.output == call.reply.text and not run.parent
    )
    run.unkept.append(call.tokens)
    run.usage[1] += call.tokens[1]


def end_key(seen, state):
    return next(
        f"{run.id} ended" for each in seen.runs.values() for run in each if run.state == state
    )


def end_twice(seen):
    seen.effects[end_key(seen, "completed")] *= 2


def skip_an_end_step(seen):
    del seen.effects[end_key(seen, "cancelled")]


def misinform_an_end_step(seen):
    seen.effects[end_key(seen, "failed")][0].note[0] = "completed"


def tell_an_end_step_too_few_tokens(seen):
    seen.effects[end_key(seen, "completed")][0].note[2] = 0


def run_a_denied_call(seen):
    seen.approvals[a_success(seen, "refund")[2]] = ["denied"]


def approve_unasked(seen):
    seen.journal.decisions.clear()


def show_text_twice(seen):
    told = next(iter(seen.journal.readings.values()))
    at = max(at for at, event in enumerate(told) if event.message)
    told.insert(at, replace(told[at], type="text", text="again", message=None))


FORGERIES = {
    jobs.nothing_stuck: [leave_a_job_executing],
    jobs.transactional_enqueue: [keep_a_rolled_back_job, plan_forgeries.lose_a_start_from_sql],
    jobs.exactly_once: [write_twice, write_twice_through_an_orm],
    orms.all_wrote: [
        give_django_the_other_driver,
        keep_an_orm_at_one_level,
        keep_a_tool_from_its_orm,
    ],
    jobs.results: [garble_a_signal],
    nodes.fence: [
        write_under_another_claim,
        write_under_another_claim_and_be_unruly,
        release_anothers_claim,
    ],
    nodes.prompt_rescue: [rescue_late],
    nodes.no_theft: [rob_a_live_node],
    spells.recovery: [stay_read_only, stay_blocked],
    spells.connection_budget: [pile_up_sessions, block_nobody],
    isolation.levels: [
        lower_a_level,
        keep_sequences_out_of_transactions,
        keep_tools_out_of_transactions,
    ],
    jobs.unruly_contained: [discard_a_bystander, plan_forgeries.discard_a_sound_runs_job],
    jobs.late_commits_found: [overlook_a_late_commit],
    jobs.joins: [start_too_soon, plan_forgeries.begin_a_run_too_soon],
    limits.kept: [run_everything_at_once],
    jobs.cron: [
        fire_a_tick_twice,
        stop_ticking,
        lose_a_tick_of_a_users_schedule,
        never_fire_a_users_schedule,
    ],
    runs.endings: [lose_an_answer],
    runs.usage: [
        forget_a_childs_tokens,
        count_a_kept_reply_as_unkept_too,
        plan_forgeries.count_a_round_twice,
    ],
    runs.end_steps: [
        end_twice,
        skip_an_end_step,
        misinform_an_end_step,
        tell_an_end_step_too_few_tokens,
    ],
    runs.nothing_replayed: [store_half_a_reply, call_an_answer_partial],
    runs.valid_transcripts: [answer_a_call_twice],
    runs.tool_effects: [lose_a_tools_write, have_a_tool_write_twice_through_an_orm],
    children.sub_agents: [begin_a_child_twice, outlive_a_parent, cancel_a_child_alone],
    plans.run_jobs: plan_forgeries.OF_RUN_JOBS,
    plans.endings: plan_forgeries.OF_ENDINGS,
    plans.gathered: plan_forgeries.OF_GATHERING,
    plans.children: plan_forgeries.OF_CHILDREN,
    people.approvals: [run_a_denied_call],
    people.decisions: [approve_unasked],
    people.events: [show_text_twice],
    spending.caps_hold: spending_forgeries.OF_CAPS,
    spending.calls_entered: spending_forgeries.OF_ENTRIES,
}
