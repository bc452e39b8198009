"""Whether vacuum can remove dead rows, and whether it keeps up."""

from stepwell.queue.storage.horizon import Holder, Horizon
from stepwell.queue.storage.tables import Table
from stepwell.runtime.doctor.report import Check, Finding
from stepwell.runtime.wording import counted, rough

OLD_SECONDS = 300
OLD_TRANSACTIONS = 100_000
_MANY_DEAD_ROWS = 100_000

_REMEDIES = {
    "transaction": "let it commit, or end it: select pg_terminate_backend({name})",
    "standby": "end the long query on that standby, or turn its hot_standby_feedback off",
    "replication slot": "bring its standby back, or: select pg_drop_replication_slot({literal})",
    "prepared transaction": "in its database, commit it, or: rollback prepared {literal}",
}


def autovacuum(tables: list[Table], settings_off: list[str]) -> Check:
    findings = [
        Finding(f"{name} is off", f"set {name} = on in the server's configuration, and reload it")
        for name in settings_off
    ]
    churning = [table for table in tables if table.churning]
    for table in churning:
        if not table.allows_autovacuum:
            problem = f"autovacuum is off for {table.name}"
            findings.append(Finding(problem, 'run "stepwell vacuum tune eager"'))
        if table.dead_rows > max(_MANY_DEAD_ROWS, table.live_rows):
            advice = (
                "end any old transaction; then vacuum the table, and let the nodes' role own it "
                "so that the leader can"
            )
            findings.append(Finding(f"{table.name} has {table.dead_rows:,} dead rows", advice))
    dead = sum(table.dead_rows for table in churning)
    return Check("autovacuum", f"{counted(dead, 'dead row')} in the churning tables", findings)


def old_transactions(horizon: Horizon) -> Check:
    findings = [
        Finding(f"vacuum is held back by {describe(holder)}", _remedy(holder))
        for holder in horizon.holders
        if holder.age >= OLD_TRANSACTIONS or (holder.seconds or 0) >= OLD_SECONDS
    ]
    oldest = f"the oldest is {describe(horizon.holders[0])}" if horizon.holders else "none is open"
    hidden = sum(each.kind == "transaction" and each.seconds is None for each in horizon.holders)
    unseen = (
        f"{counted(hidden, 'transaction')} of other roles may have held vacuum back for any "
        "length of time: grant pg_read_all_stats to this role, so that it can see how long"
    )
    return Check("transactions", oldest, findings, unseen if hidden else None)


def describe(holder: Holder) -> str:
    of_process = holder.kind in ("transaction", "standby")
    who = f"{holder.kind} (pid {holder.name})" if of_process else f'{holder.kind} "{holder.name}"'
    application = f' of "{holder.application}"' if holder.application else ""
    time = "" if holder.seconds is None else f", open for {rough(holder.seconds)}"
    return f"a {who}{application}{time}, {counted(holder.age, 'transaction')} behind"


def _remedy(holder: Holder) -> str:
    literal = "'" + holder.name.replace("'", "''") + "'"
    return _REMEDIES[holder.kind].format(name=holder.name, literal=literal)
