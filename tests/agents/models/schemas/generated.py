"""Seeded random schemas of every shape, and values to try on them."""

import random

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
NAMES = ["a", "b", "type", "filter[id]"]
SCALARS = [None, True, 0, 2, 7.5, "", "a", "abc"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


def value(rng, depth=2):
    match rng.randrange(4) if depth else 0:
        case 2:
            return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
        case 3:
            return arguments(rng, depth - 1)
    return rng.choice(SCALARS)


def arguments(rng, depth=2):
    return {name: value(rng, depth) for name in rng.sample(NAMES, rng.randrange(3))}


def document(seed):
    rng = random.Random(seed)
    is_old = rng.random() < 0.3
    home = "definitions" if is_old else "$defs"

    def schema(depth, refs):
        """A reference may lead back only from inside a value, or no validator would end."""
        if rng.random() < 0.1:
            return rng.random() < 0.7
        return keywords(depth, refs)

    def keywords(depth, refs):
        def same():
            return schema(depth - 1, refs)

        def inner():
            return schema(depth - 1, ["#", f"#/{home}/A", f"#/{home}/B", "#/properties/a"])

        def properties():
            return {name: inner() for name in rng.sample(NAMES, 2)}

        def some(make):
            return [make() for _ in range(rng.randint(1, 3))]

        flat = [
            lambda: {"type": rng.choice(TYPES)},
            lambda: {"type": rng.sample(TYPES, 2)},
            lambda: {"enum": rng.sample(SCALARS, 3)},
            lambda: {"const": value(rng, 1)},
            lambda: {"required": rng.sample(NAMES, 1)},
            lambda: {"exclusiveMinimum": 1, "maxLength": 2},
            lambda: {"pattern": rng.choice(["^a", "^(?!b)"]), "format": "uri"},
            lambda: {"description": "Words.", "default": 0},
            lambda: {"$ref": rng.choice(refs)} if refs else {},
        ]
        nested = [
            lambda: {"properties": properties()},
            lambda: {"type": "object", "properties": properties(), "additionalProperties": False},
            lambda: {"additionalProperties": inner()},
            lambda: {"patternProperties": {"^[ab]": inner()}, "additionalProperties": False},
            lambda: {"type": "array", "items": inner()},
            lambda: (
                {"items": some(inner), "additionalItems": inner()}
                if is_old
                else {"prefixItems": some(inner), "items": inner()}
            ),
            lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): some(same)},
            lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): some(same)},
            lambda: {"not": same()},
            lambda: {"if": same(), rng.choice(["then", "else"]): same()},
            lambda: {"dependencies" if is_old else "dependentSchemas": {"a": same()}},
        ]
        makers = rng.choices(flat + nested if depth > 0 else flat, k=rng.randint(1, 2))
        return {key: part for make in makers for key, part in make().items()}

    root = keywords(3, [f"#/{home}/A"])
    root["properties"] = root.get("properties", {}) | {"a": schema(2, [f"#/{home}/A"])}
    root[home] = {"A": schema(2, [f"#/{home}/B"]), "B": schema(2, [])}
    return root | {"$schema": DRAFT_7} if is_old else root


def typed(seed):
    """Returns a schema of the kind that can be enforced, and a value that fits it."""
    rng = random.Random(seed)
    definitions = {}

    def make(depth, kind=None):
        match rng.randrange(6 if depth else 2) if kind is None else kind:
            case 0:
                return {"type": "string", "maxLength": 3}, "a"
            case 1:
                return {"enum": [1, 2], "default": 1}, 2
            case 2:
                part, each = make(depth - 1)
                return {"type": "array", "prefixItems": [part], "maxItems": 1}, [each]
            case 3:
                part, each = make(depth - 1)
                return {rng.choice(["anyOf", "oneOf"]): [part, {"type": "null"}]}, each
            case 4:
                part, each = make(depth - 1, 5)
                definitions[name := f"D{len(definitions)}"] = part
                return {"$ref": f"#/$defs/{name}", "description": "Words."}, each
        made = {name: make(max(depth - 1, 0)) for name in rng.sample(NAMES, rng.randint(1, 3))}
        schema = {"type": "object", "properties": {name: m[0] for name, m in made.items()}}
        required = [name for name in made if rng.random() < 0.9]
        return schema | {"required": required}, {name: m[1] for name, m in made.items()}

    schema, fitting = make(4, 5)
    return schema | {"$defs": definitions}, fitting
