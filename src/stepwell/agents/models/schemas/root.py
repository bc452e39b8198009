"""Makes a schema's root one plain object, which is all that providers accept there."""

from collections import Counter, defaultdict

from stepwell.agents.models.schemas.inline import merged
from stepwell.agents.models.schemas.keywords import ANNOTATIONS, CHOICES, either, types_of
from stepwell.agents.models.wire import Json, as_dict


def with_choices_lifted(schema: Json) -> Json:
    """Adds to an inlined schema the properties that its choices declare.

    The choices stay, to be told to the model in words, but do not repeat what was lifted.
    A property keeps the types that choices give it, even if another choice would ignore it.
    """
    properties = dict(as_dict(schema.get("properties")))
    required = dict.fromkeys(schema.get("required", ()))
    for holder in (schema, *schema.get("allOf", ())):
        for choices in filter(None, map(holder.get, CHOICES)):
            objects = [with_choices_lifted(choice) for choice in choices if _allows_objects(choice)]
            properties |= _lifted(objects, properties)
            counts = Counter(name for choice in objects for name in choice.get("required", ()))
            required |= {name: None for name, count in counts.items() if count == len(objects)}
    written = schema | {"properties": properties}
    for key in filter(schema.get, CHOICES):
        written[key] = [_shortened(choice, properties) for choice in schema[key]]
    return written | {"required": list(required)} if required else written


def _lifted(choices: list[Json], declared: Json) -> Json:
    forms: dict[str, list[Json]] = defaultdict(list)
    for choice in choices:
        for name, part in (
            {name: {} for name in choice.get("required", ())} | choice["properties"]
        ).items():
            forms[name].append(part)
    return {
        name: merged([declared.get(name, {}), either(each)])
        for name, each in forms.items()
        if name not in declared
        or (len(each) == len(choices) and declared[name].keys() <= ANNOTATIONS)
    }


def _shortened(choice: Json, lifted: Json) -> Json:
    own = as_dict(choice.get("properties"))
    short: Json = {name: {} if part == lifted.get(name) else part for name, part in own.items()}
    return choice | {"properties": short} if short else choice


def _allows_objects(schema: Json) -> bool:
    return "type" not in schema or "object" in types_of(schema)
