"""Writes definitions where they are used, and merges each `allOf` into one schema."""

from collections import defaultdict

from stepwell.agents.models.descriptions.texts import paragraphs
from stepwell.agents.models.schemas.keywords import (
    ANNOTATIONS,
    CHOICES,
    DEEPEST,
    DEFINITIONS,
    Allowance,
    mapped,
    references,
    without,
)
from stepwell.agents.models.wire import Json, as_dict, as_dicts, as_text


def inlined(schema: Json, *, everywhere: bool) -> tuple[Json, Json]:
    """Returns an upgraded schema's root, and the definitions that it still needs.

    A reference is always replaced where it must be merged with something. It stays if it is
    recursive, or once the schema has grown too much.
    """
    inliner = _Inliner(schema, everywhere)
    root = inliner.expand(without(schema, "$defs"), merging=True)
    needed: Json = {}
    pending = references(root)
    while pending:
        if (name := pending.pop()) not in needed:
            needed[name] = inliner.expand(schema["$defs"][name], inside=(name,))
            pending += references(needed[name])
    return root, dict(sorted(needed.items()))


class _Inliner:
    def __init__(self, schema: Json, everywhere: bool) -> None:
        self._definitions = schema.get("$defs", {})
        self._everywhere = everywhere
        self._allowance = Allowance(schema)

    def expand(
        self, schema: Json, inside: tuple[str, ...] = (), depth: int = 0, merging: bool = False
    ) -> Json:
        depth += 1
        own = mapped(
            without(schema, "allOf", *CHOICES), lambda part: self.expand(part, inside, depth)
        )
        for key in CHOICES:
            if choices := as_dicts(schema.get(key)):
                own[key] = [self.expand(choice, inside, depth, merging) for choice in choices]
        others = as_dicts(schema.get("allOf"))
        merging = merging or len(others) > 1 or not schema.keys() <= ANNOTATIONS | {"$ref", "allOf"}
        others = [self.expand(other, inside, depth, merging) for other in others]
        name = schema.get("$ref", "").removeprefix(DEFINITIONS)
        is_wanted = name and (merging or self._everywhere) and name not in inside
        if is_wanted and depth < DEEPEST and self._allowance.covers(self._definitions[name]):
            del own["$ref"]
            others.append(self.expand(self._definitions[name], (*inside, name), depth, merging))
        return merged([own, *others])


def merged(schemas: list[Json]) -> Json:
    """Returns a schema that allows at least what all of `schemas` allow.

    Keywords that cannot share one schema are left in `allOf`.
    """
    if len(schemas) == 1:
        return schemas[0]
    whole: Json = {}
    left: list[Json] = []
    properties: dict[str, list[Json]] = defaultdict(list)
    for schema in schemas:
        for name, part in as_dict(schema.get("properties")).items():
            properties[name].append(part)
        left += schema.get("allOf", [])
        # These stay together, since one may give another its meaning, as `if` does `then`.
        limits = without(schema, "properties", "required", "allOf", *ANNOTATIONS)
        if all(whole.get(key, value) == value for key, value in limits.items()):
            whole |= limits
        else:
            left.append(limits)
        whole |= {key: schema[key] for key in schema if key in ANNOTATIONS and key not in whole}
    gathered = {
        "description": paragraphs(*(as_text(schema.get("description")) for schema in schemas)),
        "properties": {name: merged(each) for name, each in properties.items()},
        "required": list({name: 0 for schema in schemas for name in schema.get("required", ())}),
        "allOf": left,
    }
    return whole | {key: value for key, value in gathered.items() if value}
