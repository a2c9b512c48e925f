"""Fit data to a type when msgspec, which stops at the first fault, would not have it.

This is the slow path. It reports every fault, and forgives what people mean well by: `yes` for
true, a key with no value, a choice in another letter case.
"""

from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

import msgspec
from msgspec import Struct, structs

from shiftbell.documents.source import MAX_PROBLEMS, KeyPath, Source, dotted
from shiftbell.wording import listed, nearest, quoted

_TRUTHS = {"yes": True, "on": True, "no": False, "off": False}
_NOUNS = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list, such as [a, b]",
    dict: "a mapping, such as { key: value }",
}


def fit(source: Source, value: Any, kind: Any, path: KeyPath) -> Any:
    if len(source.problems) > MAX_PROBLEMS:
        return _stand_in(kind)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        reason = str(error)

    options = _options(kind)
    alike = [option for option in options if _shape(option) is _shape(type(value))]
    if not alike or value is None:
        wanted = listed(dict.fromkeys(map(_noun, options)), "or")
        hint = (
            " Quote it if it holds ': ' or '{'." if str in options and type(value) is dict else ""
        )
        source.reject(path, f"{dotted(path)} must be {wanted}, not {_shown(value)}.{hint}")
    elif isinstance(value, dict):
        return _fit_mapping(source, value, alike, path, reason)
    elif isinstance(value, list):
        return _fit_list(source, value, alike[0], path, reason)
    elif (meant := _meant(value, alike)) is not None:
        return meant
    else:
        source.reject(path, _not_one_of(value, alike, path, reason))
    return _stand_in(kind)


def _options(kind: Any) -> list[Any]:
    """The plain types that a type allows, apart from None."""
    if isinstance(kind, TypeAliasType):
        return _options(kind.__value__)
    if get_origin(kind) is Annotated:
        return _options(get_args(kind)[0])
    if get_origin(kind) is Union:
        return [option for member in get_args(kind) for option in _options(member)]
    return [] if kind is NoneType else [kind]


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _shape(kind: Any) -> type:
    origin = get_origin(kind) or kind
    if origin is dict or _is_struct(kind):
        return dict
    return list if origin in (list, tuple, set, frozenset) else str


def _noun(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return listed(map(str, get_args(kind)), "or")
    return _NOUNS.get(kind) or _NOUNS[_shape(kind)]


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if value is None else quoted(value) if isinstance(value, str) else repr(value)


def _meant(value: Any, options: list[Any]) -> Any:
    word = str(value).strip().lower()
    for option in options:
        if option is bool and word in _TRUTHS:
            return _TRUTHS[word]
        for choice in get_args(option):
            if word == str(choice).lower():
                return choice
    return None


def _not_one_of(value: Any, options: list[Any], path: KeyPath, reason: str) -> str:
    if any(limit in reason for limit in (">", "<", "regex", "length")):
        return f"{dotted(path)} cannot be {_shown(value)}. {reason.replace('`', '')}."
    wanted = listed(map(_noun, options), "or")
    guess = nearest(str(value), [str(choice) for option in options for choice in get_args(option)])
    hint = f" Did you mean {guess}?" if guess else ""
    return f"{dotted(path)} must be {wanted}, not {_shown(value)}.{hint}"


def _fit_list(source: Source, value: list[Any], kind: Any, path: KeyPath, reason: str) -> Any:
    known = len(source.problems)
    item_kind = (get_args(kind) or [Any])[0]
    items = [fit(source, item, item_kind, (*path, index)) for index, item in enumerate(value)]
    if len(source.problems) == known and "length" in reason:
        source.reject(path, f"{dotted(path)} has the wrong number of items. {reason}.")
    return (get_origin(kind) or kind)(items)


def _fit_mapping(
    source: Source, value: dict[str, Any], options: list[Any], path: KeyPath, reason: str
) -> Any:
    if not _is_struct(options[0]):
        item_kind = (get_args(options[0]) or [Any])[-1]
        return {
            key: fit(source, _given(source, value, key, item_kind), item_kind, (*path, key))
            for key in value
        }
    tag_field = options[0].__struct_config__.tag_field
    if tag_field is None:
        return _fit_struct(source, value, options[0], path, reason)
    tagged = {option.__struct_config__.tag: option for option in options}
    tag = value.get(tag_field, next(iter(tagged)) if len(tagged) == 1 else None)
    known = len(source.problems)
    tag = fit(source, tag, Literal[tuple(tagged)], (*path, tag_field))
    if len(source.problems) > known:
        return _stand_in(options[0])
    return _fit_struct(source, value, tagged[tag], path, reason)


def _given(source: Source, mapping: dict[str, Any], key: str, kind: Any) -> Any:
    if mapping[key] is None and str in _options(kind):
        return source.null_as_typed(mapping, key)
    return mapping[key]


def _fit_struct(
    source: Source, value: dict[str, Any], kind: type[Struct], path: KeyPath, reason: str
) -> Any:
    fields = {field.encode_name: field for field in structs.fields(kind)}
    misspelled = set()
    known = {*fields, kind.__struct_config__.tag_field}
    for key in [key for key in value if key not in known][: MAX_PROBLEMS + 1]:
        guess = nearest(key, fields)
        misspelled.add(guess)
        source.complain((*path, key), _unknown_key(key, guess, fields, path))

    arguments = {}
    for key, field in fields.items():
        if value.get(key) is not None or (key in value and field.required):
            given = _given(source, value, key, field.type)
            arguments[field.name] = fit(source, given, field.type, (*path, key))
        elif field.required:
            missing = "" if key in misspelled else f"{dotted((*path, key))} is missing."
            source.reject((*path, key), missing)
            arguments[field.name] = _stand_in(field.type)
    try:
        return kind(**arguments)
    except ValueError, TypeError:  # from the type's own `__post_init__`
        source.reject(path, f"{dotted(path)}: {reason}")
        return None


def _unknown_key(
    key: str, guess: str | None, fields: dict[str, structs.FieldInfo], path: KeyPath
) -> str:
    unknown = f"{quoted(key)} is not a key of {dotted(path) if path else 'the document'}."
    for name, field in fields.items():
        if any(key in getattr(o, "__struct_encode_fields__", ()) for o in _options(field.type)):
            return f"{unknown} Indent it under {name}."
    if guess:
        return f"{unknown} Did you mean {guess}?"
    return f"{unknown} The keys are {listed(fields)}." if fields else unknown


def _stand_in(kind: Any) -> Any:
    """A harmless value of the type, so that the rest of a document can still be checked."""
    option = _options(kind)[0]
    if _is_struct(option):
        required = [field for field in structs.fields(option) if field.required]
        return option(**{field.name: _stand_in(field.type) for field in required})
    if get_origin(option) is Literal:
        return get_args(option)[0]
    return None if option is Any else (get_origin(option) or option)()
