"""The providers that are known by their host, and where each one's key is kept."""

from typing import NamedTuple


class Vendor(NamedTuple):
    name: str
    """The vendor's value for `gen_ai.provider.name`."""
    key_variables: tuple[str, ...] = ()


_BY_DOMAIN = {
    "api.openai.com": Vendor("openai", ("OPENAI_API_KEY",)),
    "openai.azure.com": Vendor("azure.ai.openai", ("AZURE_OPENAI_API_KEY",)),
    "api.anthropic.com": Vendor("anthropic", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")),
    "generativelanguage.googleapis.com": Vendor("gcp.gemini", ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "api.groq.com": Vendor("groq", ("GROQ_API_KEY",)),
    "api.mistral.ai": Vendor("mistral_ai", ("MISTRAL_API_KEY",)),
    "api.deepseek.com": Vendor("deepseek", ("DEEPSEEK_API_KEY",)),
    "api.x.ai": Vendor("x_ai", ("XAI_API_KEY",)),
    "openrouter.ai": Vendor("openrouter", ("OPENROUTER_API_KEY",)),
}


def vendor_of(host: str) -> Vendor | None:
    dotted = f".{host.rstrip('.')}"
    return next((v for domain, v in _BY_DOMAIN.items() if dotted.endswith(f".{domain}")), None)
