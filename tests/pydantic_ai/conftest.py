import os

import pytest


@pytest.fixture(autouse=True)
def _nothing_outside(monkeypatch):
    """The vendors' SDKs find no credentials of the developer's, and ask no other host."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GEMINI_", "PYDANTIC_AI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
