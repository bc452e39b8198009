"""The application's encryption keys, and encrypting and decrypting a job's values with them."""

import base64
import hashlib
import hmac
import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue import json_text
from stepwell.queue.encryption import envelope

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

KEYS_VARIABLE = "STEPWELL_ENCRYPTION_KEYS"
SECRET_VARIABLE = "STEPWELL_UNIQUE_SECRET"

_SHORTEST_SECRET = 32
_WHERE = f"App(encryption_keys=) or {KEYS_VARIABLE}"


class MissingKey(ConfigError):
    """This process lacks an encryption key.

    A job that meets this error waits, and does not use up an attempt.
    """


def no_key_for(worker: str) -> MissingKey:
    return MissingKey(
        f'the worker "{worker}" is encrypted, and there is no key to encrypt with: '
        f"give one in {_WHERE}"
    )


class Keyring:
    """The encryption keys. The first key encrypts, and any of them can decrypt.

    If the keys or the unique secret are not given, they are read from the environment.

    A keyring cannot be written as JSON, so a job whose spec holds one cannot be stored until
    `seal_job` has encrypted the job.
    """

    def __init__(
        self, keys: Sequence[str | bytes] | None = None, unique_secret: str | None = None
    ) -> None:
        if isinstance(keys, str | bytes):
            raise ConfigError("encryption_keys must be a list of keys, the one that encrypts first")
        self._keys = keys
        self._unique_secret = unique_secret
        self._loaded: dict[str, Fernet] | None = None

    @contextmanager
    def temporary(self) -> Iterator[None]:
        """For tests: replace the keys and the unique secret with random ones inside the block."""
        before = self._keys, self._unique_secret, self._loaded
        self._keys, self._unique_secret, self._loaded = [new_key()], new_key(), None
        try:
            yield
        finally:
            self._keys, self._unique_secret, self._loaded = before

    def ids(self) -> list[str]:
        """Return the ids of the keys. Raises `MissingKey` if a key is malformed."""
        return list(self._ciphers)

    def current(self) -> str:
        """The id of the key that encrypts."""
        for key_id in self._ciphers:
            return key_id
        raise MissingKey(f"there is no key to encrypt with: give one in {_WHERE}")

    def encrypt(self, text: str) -> str:
        """Encrypt JSON text, and return the envelope as JSON text."""
        return envelope.wrap(self.seal(text))

    def decrypt(self, text: str) -> str:
        """Decrypt an envelope to the JSON text that it holds. Other text is returned unchanged."""
        sealed = envelope.sealed_in(text)
        return text if sealed is None else self.unseal(sealed)

    def reveal(self, value: Any) -> Any:
        """Like `decrypt`, but for a value that has already been parsed."""
        if envelope.is_encrypted(value):
            return json.loads(self.unseal(value[envelope.FIELD]))
        return value

    def seal(self, text: str) -> str:
        key_id = self.current()
        return f"{key_id}.{self._ciphers[key_id].encrypt(text.encode()).decode()}"

    def unseal(self, sealed: str) -> str:
        key_id, _, token = sealed.partition(".")
        if key_id not in self._ciphers:
            held = ", ".join(self._ciphers) or "none"
            raise MissingKey(
                f"the encryption key {key_id} is needed, and this process has {held}: "
                f"add it to {_WHERE}"
            )
        from cryptography.fernet import InvalidToken

        try:
            return self._ciphers[key_id].decrypt(token).decode()
        except InvalidToken:
            raise InvalidInput(f"a value under the key {key_id} was altered or damaged") from None

    def digest(self, text: str) -> str:
        """Return a hash against which only a holder of the first key can test guesses."""
        self.current()
        key = self._given()[0]
        secret = b"digest " + (key.encode() if isinstance(key, str) else key).strip()
        return hmac.new(secret, text.encode(), hashlib.sha256).hexdigest()

    def seal_job(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """Encrypt a job's arguments, and replace its unique key with a fingerprint.

        Without the fingerprint, the database would hash the unique key with no secret.
        """
        if not self._ciphers:
            raise no_key_for(spec["worker"])
        sealed = {**spec, "args": self.encrypt(spec["args"])}
        del sealed["keyring"]
        sealed.pop("key_args", None)
        # A schedule's job was sealed when it was stored, and so has its fingerprint already.
        if (rule := spec.get("unique")) and "former_keys" not in rule:
            key, *former = self._fingerprints(spec, rule)
            sealed["unique"] = {**rule, "key": key, "former_keys": former}
            sealed["unique"].pop("args", None)
        return sealed

    def seal_error(self, error: Mapping[str, str]) -> dict[str, str]:
        """Encrypt an error's message and traceback, which may quote the arguments.

        Only the error's type stays readable.
        """
        sealed = self.seal(json_text.dumps([error["message"], error.get("traceback", "")]))
        return {"type": error["type"], "message": envelope.HIDDEN, "traceback": sealed}

    def reveal_error(self, error: Mapping[str, Any]) -> Mapping[str, Any]:
        if not envelope.SEALED.fullmatch(sealed := error.get("traceback", "")):
            return error
        message, traceback = json.loads(self.unseal(sealed))
        return {**error, "message": message, "traceback": traceback}

    def decrypt_arguments(self, text: str) -> str:
        """Decrypt a job's arguments.

        A follow-up's arguments are not an envelope, but the database has copied the ended job's
        encrypted arguments and error into them. Those values are decrypted too.
        """
        if (sealed := envelope.sealed_in(text)) is not None:
            return self.unseal(sealed)
        args = json.loads(text)
        match args:
            case {"ended": {"args": stored, "error": dict(error)} as ended}:
                ended.update(args=self.reveal(stored), error=self.reveal_error(error))
                return json_text.dumps(args)
        return text

    def _fingerprints(self, spec: Mapping[str, Any], rule: Mapping[str, Any]) -> list[str]:
        """Return an HMAC of the job's unique key, and then of each of its former keys.

        It uses a separate secret, so that rotating the keys does not make a duplicate look new.
        """
        secret = self._unique_secret or os.environ.get(SECRET_VARIABLE, "")
        if len(secret) < _SHORTEST_SECRET:
            raise MissingKey(
                f"{spec['worker']}: a job that is encrypted and unique needs {_SHORTEST_SECRET} "
                f"or more random characters in App(unique_secret=) or {SECRET_VARIABLE}"
            )
        texts = dict.fromkeys(json.dumps(each, sort_keys=True) for each in _identities(spec, rule))
        return [hmac.new(secret.encode(), t.encode(), hashlib.sha256).hexdigest() for t in texts]

    @property
    def _ciphers(self) -> dict[str, "Fernet"]:
        if self._loaded is None:
            keys = self._given()
            self._loaded = dict(_cipher(position, key) for position, key in enumerate(keys, 1))
        return self._loaded

    def _given(self) -> Sequence[str | bytes]:
        if self._keys is None:
            return os.environ.get(KEYS_VARIABLE, "").replace(",", " ").split()
        return self._keys


def _identities(spec: Mapping[str, Any], rule: Mapping[str, Any]) -> list[Any]:
    """Return what a job's unique key is made of, and then the same for its former keys."""
    if "key" in rule:
        return [rule["key"]]
    given = json.loads(spec.get("key_args", spec["args"]))
    kept = {name: value for name, value in given.items() if name not in rule.get("omit", ())}
    return [
        [worker, {name: args.get(name) for name in rule.get("args", args)}]
        for worker in rule.get("names", [spec["worker"]])
        for args in (kept, given)
    ]


def new_key() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()


def _cipher(position: int, key: str | bytes) -> tuple[str, "Fernet"]:
    try:
        from cryptography.fernet import Fernet
    except ImportError:
        raise MissingKey('encryption needs an extra: install "stepwell[cryptography]"') from None
    try:
        text = (key.encode() if isinstance(key, str) else key).strip()
        return hashlib.sha256(text).hexdigest()[:8], Fernet(text)
    except (AttributeError, TypeError, ValueError):
        raise MissingKey(
            f"key {position} in {_WHERE} is not 32 bytes in URL-safe base64: "
            'make one with "stepwell keys new"'
        ) from None
