"""What a run has used, has been charged, and was allowed."""

from dataclasses import dataclass
from decimal import Decimal

from stepwell.agents.budgets.budget import Budget, read_accounts
from stepwell.queue import checks
from stepwell.queue.db.statement import Statement


@dataclass(frozen=True, slots=True)
class Spending:
    """What a run and its sub-agents have been charged.

    A call that is in flight, or whose reply was lost, counts at the amount reserved for it.
    """

    tokens: int
    dollars: Decimal | None
    """None once a model with no known price was called."""
    turns: int


def spending_of(run_id: str) -> Statement[Spending | None]:
    """Read a run's spending. The result is None for a run that has no account."""
    return Statement(
        """
        select coalesce(tokens, 0), {schema}.dollars_spent(run), coalesce(account.turns, 0)
        from {schema}.runs run left join {schema}.accounts account on run_id = run.id
        where run.id = %(run)s and budget is not null
        """,
        {"run": run_id},
        lambda rows: Spending(*rows[0]) if rows else None,
    )


def budget_of(run_id: str) -> Statement[Budget | None]:
    """The limits that the run itself was given."""
    return Statement(
        "select budget::text from {schema}.runs where id = %(run)s and budget is not null",
        {"run": run_id},
        lambda rows: read_accounts(rows[0][0])[-1].limits() if rows else None,
    )


def left_of(budget: Budget, spent: Spending, seconds: float) -> Budget:
    """What is left of a budget after that spending and that much time."""
    tokens, dollars, turns, time = budget.tokens, budget.dollars, budget.turns, budget.time
    if dollars is not None:
        limit = Decimal(str(dollars))
        dollars = 0 if spent.dollars is None else limit - min(spent.dollars, limit)
    return Budget(
        tokens=tokens and max(tokens - spent.tokens, 0),
        dollars=dollars,
        turns=turns and max(turns - spent.turns, 0),
        time=None if time is None else max(checks.seconds("time", time) - seconds, 0),
    )
