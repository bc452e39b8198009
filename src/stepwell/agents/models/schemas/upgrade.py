"""Rewrites a schema of any draft in draft 2020-12, with every definition in the root's `$defs`."""

import re
from collections import deque
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urljoin

from stepwell.agents.models.schemas.keywords import (
    ANNOTATIONS,
    DEFINITIONS,
    Allowance,
    mapped,
    parts,
    types_of,
    without,
)
from stepwell.agents.models.wire import Json, as_dict, as_text

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ANCHORS = ("$anchor", "$dynamicAnchor")
_SPENT = ("$schema", "$id", "id", "$recursiveAnchor", "$defs", "definitions", "discriminator")
_OLD_DRAFT = re.compile(r"draft-0[3-7]")


def upgraded(schema: Json) -> Json:
    """Returns a schema that allows the same values, in which each `$ref` is `#/$defs/NAME`.

    A reference that leads out of the document is never fetched. It is kept as `definedAt`.
    """
    return _Document(schema).upgraded()


class _Document:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._is_old = bool(_OLD_DRAFT.search(as_text(root.get("$schema"))))
        self._allowance = Allowance(root)
        self._by_address: Json = {"": root}
        self._bases: dict[int, str] = {}
        self._names: dict[int, str] = {}
        self._definitions: Json = {}
        self._pending: deque[tuple[str, object]] = deque()
        self._index(root, "")

    def upgraded(self) -> Json:
        root = self._upgrade(self._root)
        while self._pending:
            name, target = self._pending.popleft()
            self._definitions[name] = self._upgrade(target)
        return root | {"$defs": self._definitions} if self._definitions else root

    def _index(self, schema: Json, base: str) -> None:
        if own := as_text(schema.get("$id") or schema.get("id")):
            address = _joined(base, own).removesuffix("#")
            self._by_address[address] = schema
            base = address.partition("#")[0]
        for anchor in filter(None, map(schema.get, _ANCHORS)):
            self._by_address[f"{base}#{anchor}"] = schema
        self._bases[id(schema)] = base
        for part in parts(schema):
            self._index(part, base)

    def _upgrade(self, schema: object) -> Json:
        if not isinstance(schema, dict):
            return {"not": {}} if schema is False else {}
        given = without(schema, *_SPENT, *_ANCHORS, *_REFERENCES)
        reference = next(filter(None, (as_text(schema.get(key)) for key in _REFERENCES)), None)
        if reference and self._is_old:  # These drafts ignore what stands beside a reference.
            given = {key: value for key, value in given.items() if key in ANNOTATIONS}
        written = mapped(_in_todays_keywords(given), self._upgrade)
        if reference:
            name = self._define(reference, self._bases.get(id(schema), ""))
            written |= {"$ref": DEFINITIONS + name} if name else {"definedAt": reference}
        return written

    def _define(self, reference: str, base: str) -> str | None:
        target = self._find(_joined(base, reference))
        if not isinstance(target, dict | bool):
            return None
        if id(target) not in self._names and self._allowance.covers(target):
            name = re.sub(r"[^\w.-]", "_", re.split("[/#]", reference)[-1], flags=re.ASCII)
            name = name or "root"
            while name in self._definitions:
                name += f"_{len(self._definitions)}"
            self._names[id(target)], self._definitions[name] = name, {}
            self._pending.append((name, target))
        return self._names.get(id(target))

    def _find(self, address: str) -> object:
        document, _, fragment = address.partition("#")
        pointer = unquote(fragment)
        if pointer and not pointer.startswith("/"):
            return self._by_address.get(address)
        with suppress(LookupError, TypeError, ValueError):
            found: Any = self._by_address[document]
            for step in pointer.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                found = found[int(key) if isinstance(found, list) else key]
            return found
        return None


def _joined(base: str, reference: str) -> str:
    if reference.startswith("#"):  # urljoin would drop a base such as "urn:example".
        return base + reference
    try:
        return urljoin(base, reference)[:2000]
    except ValueError:
        return reference


def _in_todays_keywords(given: Json) -> Json:
    schema = dict(given)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    for name, needs in as_dict(schema.pop("dependencies", None)).items():
        key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        if schema.get(key) is given.get(key):
            schema[key] = dict(as_dict(given.get(key)))
        schema[key][name] = needs
    if schema.pop("nullable", None) is True:  # OpenAPI's spelling.
        if "type" in schema and "null" not in types_of(schema):
            schema["type"] = [*types_of(schema), "null"]
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
    return _with_required_listed(schema)


def _with_required_listed(schema: Json) -> Json:
    """Draft 3 says `"required": true` in the property itself."""
    listed = schema.get("required")
    properties = as_dict(schema.get("properties"))
    names = [name for name, part in properties.items() if as_dict(part).get("required") is True]
    if not (names or isinstance(listed, list)):
        return without(schema, "required")
    names += [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
    return schema | {"required": list(dict.fromkeys(names))}
