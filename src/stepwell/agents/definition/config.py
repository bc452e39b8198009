"""An agent's model, instructions and limits, and how they follow from a conversation's context."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stepwell.agents.budgets.budget import Budget, require_budget, write_accounts
from stepwell.agents.budgets.prices import Prices, require_prices
from stepwell.agents.context_window.compaction import Compaction
from stepwell.agents.definition.context_function import ContextFunction, OfContext
from stepwell.agents.definition.context_type import ContextType
from stepwell.agents.definition.output import Output
from stepwell.agents.models import Model, resolve_model
from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue import checks


@dataclass
class AgentConfig:
    """An agent's settings, which `Agent` documents. Methods take a context as its stored JSON."""

    name: str
    model: Model | str | OfContext[Any, Model | str]
    instructions: str | OfContext[Any, str | None] | None
    context_type: Any
    max_turns: int
    max_steps: int
    deadline: float
    deploy_grace: float
    output_type: Any = None
    output_retries: int = 2
    budget: Budget | None = None
    prices: Prices = None
    compaction: Compaction | None = None
    max_result_length: int | None = 50_000
    _named_models: dict[str, Model] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._model_function: ContextFunction[Model] | None = None
        self._instructions: ContextFunction[str | None] | str | None
        if callable(self.model) and not hasattr(self.model, "complete"):
            what = f"{self.name}'s model function"
            self._model_function = ContextFunction(self.model, what, self.as_model)
        else:
            self.as_model(self.model)
        if callable(self.instructions):
            what = f"{self.name}'s instructions function"
            self._instructions = ContextFunction(self.instructions, what, self._as_instructions)
        else:
            self._instructions = self._as_instructions(self.instructions)
        self.contexts = ContextType(self.name, self.context_type)
        require_budget(self.budget)
        require_prices(self.prices)
        checks.integer("output_retries", self.output_retries, 0)
        if self.max_result_length is not None:
            checks.integer("max_result_length", self.max_result_length, 1)
        if not isinstance(self.compaction, Compaction | None):
            raise ConfigError(f"{self.name}: compaction must be like Compaction(above=100_000)")
        if self.compaction and self.compaction.model is not None:
            self.as_model(self.compaction.model)
        self.output = None if self.output_type in (None, str) else Output(self.output_type)

    def budget_for(
        self, run_id: str, given: Budget | None, parents: str | None = None
    ) -> str | None:
        """Return a new run's `budget` as JSON. A child run's includes its parent's accounts."""
        require_budget(given)
        budget = given or self.budget
        if budget is None and parents is None and self.prices is None:
            return None
        return write_accounts(run_id, budget or Budget(), parents)

    def read_output(self, stored: Any) -> Any:
        try:
            return stored if self.output is None else self.output.from_stored(stored)
        except InvalidInput as error:
            raise InvalidInput(f"the stored output is not of {self.name}'s type: {error}") from None

    async def model_for(self, context: str) -> Model:
        if self._model_function is None:
            return self.as_model(self.model)
        return await self._model_function.ask(partial(self.read_context, context))

    @property
    def fixed_model(self) -> Model | None:
        """The agent's model, unless a function chooses it."""
        return None if self._model_function else self.as_model(self.model)

    async def instructions_for(self, context: str) -> str | None:
        if isinstance(self._instructions, ContextFunction):
            return await self._instructions.ask(partial(self.read_context, context))
        return self._instructions

    def read_context(self, context: str) -> Any:
        return self.contexts.read(context)

    def _as_instructions(self, text: object) -> str | None:
        if not isinstance(text, str | None):
            raise ConfigError(f"{self.name}: instructions must be text, not {type(text).__name__}")
        return text

    def as_model(self, model: Any) -> Model:
        if isinstance(model, str):
            if model not in self._named_models:
                self._named_models[model] = resolve_model(model)
            return self._named_models[model]
        if isinstance(model, type) or not hasattr(model, "complete"):
            is_theirs = any(c.__module__ == "pydantic_ai.models" for c in type(model).__mro__)
            advice = ". Wrap it: stepwell.pydantic_ai.PydanticModel(model)" if is_theirs else ""
            raise ConfigError(
                f'{self.name}: model must be "openai:NAME" or an object with a complete method, '
                f"not {type(model).__name__}{advice}"
            )
        checked: Model = model
        return checked
