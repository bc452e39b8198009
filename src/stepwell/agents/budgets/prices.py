"""What a model call costs: by the agent's own prices, or by the list that genai-prices bundles."""

import asyncio
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from types import ModuleType

from stepwell.agents.budgets.budget import as_dollars
from stepwell.agents.models import Identity, Usage
from stepwell.errors import ConfigError

Tariff = Callable[[Usage], Decimal]

# The providers whose name in genai-prices differs from their name in spans. With None, the price is
# looked up by the model's name alone.
_LISTED_AS = {"x_ai": "x-ai", "custom": None, "scripted": None}


@dataclass(frozen=True, kw_only=True)
class Price:
    """A model's prices in dollars per million tokens. The cache prices default to `input`."""

    input: float | Decimal
    output: float | Decimal
    cache_read: float | Decimal | None = None
    cache_write: float | Decimal | None = None

    def __post_init__(self) -> None:
        self.of(Usage())

    def of(self, usage: Usage) -> Decimal:
        """What a call with this usage costs, in dollars."""
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        parts = {
            "input": (self.input, max(usage.input_tokens - read - written, 0)),
            "output": (self.output, usage.output_tokens + usage.unlisted_tokens),
            "cache_read": (self.input if self.cache_read is None else self.cache_read, read),
            "cache_write": (self.input if self.cache_write is None else self.cache_write, written),
        }
        millionths = sum(as_dollars(f"a price's {name}", p) * n for name, (p, n) in parts.items())
        return Decimal(millionths) / 10**6


Prices = Mapping[str, Price] | None


def require_prices(given: object) -> None:
    if given is not None and not (
        isinstance(given, Mapping)
        and all(isinstance(name, str) and isinstance(p, Price) for name, p in given.items())
    ):
        raise ConfigError(
            'prices maps names of models to prices, as in {"NAME": Price(input=3, output=15)}'
        )


async def tariff_for(model: Identity, prices: Prices) -> Tariff | None:
    if prices and model.name in prices:
        return prices[model.name].of
    if not _price_list.cache_info().currsize:
        await asyncio.to_thread(_price_list)  # Loading the list takes half a second.
    return _listed(model.provider, model.name)


def at_worst(tariff: Tariff, input_tokens: int, output_tokens: int) -> tuple[Decimal, Decimal]:
    """Return the input's highest cost, however it is cached, and the cost of one output token."""
    plain = tariff(Usage(input_tokens))
    written = tariff(Usage(input_tokens, cache_write_tokens=input_tokens))
    read = tariff(Usage(input_tokens, cache_read_tokens=input_tokens))
    output = tariff(Usage(input_tokens, output_tokens)) - plain
    return max(plain, written, read), output / output_tokens


@cache
def _price_list() -> ModuleType | None:
    """Load genai-prices, if installed. It stays offline, as `UpdatePrices` is never started."""
    try:
        package = importlib.import_module("genai_prices")
    except ImportError:
        return None
    package.data_snapshot.get_snapshot()
    return package


def _listed(provider: str, name: str) -> Tariff | None:
    if (listing := _price_list()) is None:
        return None

    def tariff(usage: Usage) -> Decimal:
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        counts = listing.Usage(
            input_tokens=max(usage.input_tokens, cached),
            output_tokens=usage.output_tokens + usage.unlisted_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        found = listing.calc_price(counts, name, provider_id=_LISTED_AS.get(provider, provider))
        return Decimal(found.total_price)

    try:
        tariff(Usage())
    except LookupError:
        return None
    return tariff
