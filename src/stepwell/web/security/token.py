"""The secret that admits programs, and that signs browsers' sessions."""

import hmac
import re
import secrets

from stepwell.errors import ConfigError

_SHORTEST = 16


class Token:
    """A shared secret. Programs send it as a bearer token; a browser trades it for a cookie."""

    def __init__(self, secret: str) -> None:
        if not (isinstance(secret, str) and re.fullmatch(f"[!-~]{{{_SHORTEST},}}", secret)):
            raise ConfigError(
                f"a token must be at least {_SHORTEST} ASCII characters, with no spaces: "
                "make one with openssl rand -hex 24"
            )
        self._secret = secret

    def is_secret(self, given: str) -> bool:
        """Whether `given` equals the secret. The comparison takes constant time."""
        return _equal(given, self._secret)

    def signed(self, text: str) -> str:
        """Returns the text with a signature, from which the secret cannot be read."""
        signature = hmac.digest(self._secret.encode(), f"cookie {text!a}".encode(), "sha256")
        return f"{text}.{signature.hex()}"

    def verified(self, signed: str) -> str | None:
        """Returns the text that `signed` was given, or None if this token did not sign it."""
        text = signed.rpartition(".")[0]
        return text if _equal(signed, self.signed(text)) else None


def new_secret() -> str:
    return secrets.token_hex(24)


def _equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(ascii(given), ascii(expected))
