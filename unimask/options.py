"""Base classes for the options that each part of the package keeps beside its code."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, GetJsonSchemaHandler, model_validator
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from unimask.errors import InputError, suggest
from unimask.origins import Origin, is_ours


class Options(BaseModel):
    """A frozen section of a config. The docstring under a field is its entry in the config reference."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                hint = suggest(str(key), cls.model_fields)
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", {"key": key, "hint": hint})
        return given


class Component(Options):
    """Something that a config picks by name, as `router: mean` or `router: {by: softmax, top: 2}`.

    `class Router(Component)` starts a family, and `class Mean(Router, by="mean")` joins it. A field of type
    `Annotated[Router, ByName]` takes any member, those of plug-ins too.
    """

    choices: ClassVar[dict[str, Any]]
    by: ClassVar[str]
    named_in: ClassVar[tuple[str, ...]] = ()
    """The keys of a config whose texts can name a member, for a family that no `ByName` field picks."""
    _reserved: ClassVar[set[str]]
    _origin: ClassVar[Origin]

    def __init_subclass__(cls, by: str | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        cls._origin = Origin.of(cls.__module__)
        if Component in cls.__bases__:
            cls.choices = {}
            cls._reserved = set()
        if by is not None:
            cls.by = by
            cls._check_name_is_free()
            cls.choices[by] = cls

    @classmethod
    def built_in(cls) -> bool:
        """Whether unimask defines this class. Otherwise it is a plug-in's."""
        return is_ours(cls.__module__)

    @classmethod
    def defined_in(cls) -> Origin:
        return cls._origin

    @classmethod
    def full_name(cls) -> str:
        """Its family and its name, as in `Router:mean`."""
        family = next(base for base in cls.__mro__ if Component in base.__bases__)
        return f"{family.__name__}:{cls.by}"

    @classmethod
    def reserve(cls, names: Iterable[str]) -> None:
        """Keep names from this family's members, because they already mean something where members are named."""
        cls._reserved.update(names)

    @classmethod
    def _check_name_is_free(cls) -> None:
        """Only the code that took a name may take it again, as when a notebook's cell is run twice."""
        if cls.by in cls._reserved:
            raise _name_is_built_in(cls)
        holder = cls.choices.get(cls.by)
        if holder is None:
            return
        if holder.built_in() != cls.built_in():
            raise _name_is_built_in(cls if holder.built_in() else holder)
        if not cls.defined_in().is_same_code(holder.defined_in()):
            raise InputError(
                f"class {cls.__name__}: the name '{cls.by}' is taken by class {holder.__name__} in "
                f"{holder.defined_in()}. Give one of them another name in by=..., or load only one."
            )

    @classmethod
    def pick(cls, given: Any) -> Self:
        """The member of this family that a name, or a mapping with `by`, stands for."""
        if isinstance(given, cls):
            return given
        parameters = dict(given) if isinstance(given, dict) else {"by": given}
        if "by" not in parameters:
            raise ValueError(f"'by' is missing. {suggest('', cls.choices)}")
        name = str(parameters.pop("by"))
        if name not in cls.choices:
            raise ValueError(f"unknown choice '{name}'. {suggest(name, cls.choices)} A plug-in's needs --plugin.")
        return cls.choices[name].model_validate(parameters)

    @property
    def identity(self) -> Hashable:
        """Equal for components that do the same, as a key in caches."""
        return type(self), repr(vars(self))

    def written(self) -> dict[str, Any] | str:
        """What `pick` reads back."""
        parameters = self.model_dump(mode="json")
        return {"by": self.by, **parameters} if parameters else self.by


def _name_is_built_in(member: type[Component]) -> InputError:
    return InputError(
        f"class {member.__name__}: the name '{member.by}' is built in, and every config that uses it would change. "
        f'Choose another, such as by="my_{member.by}".'
    )


class ByName:
    """Marks a field that takes any member of a `Component` family."""

    @classmethod
    def __get_pydantic_core_schema__(cls, family: type[Component], _: GetCoreSchemaHandler) -> CoreSchema:
        write = core_schema.plain_serializer_function_ser_schema(Component.written)
        return core_schema.no_info_plain_validator_function(family.pick, serialization=write, metadata={"of": family})

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, _: GetJsonSchemaHandler) -> dict[str, Any]:
        choices = schema["metadata"]["of"].choices
        members = {name: member.model_json_schema() for name, member in choices.items()}
        for name, member in members.items():
            member["properties"]["by"] = {"const": name}
        return {"anyOf": [{"enum": list(choices)}, *members.values()]}
