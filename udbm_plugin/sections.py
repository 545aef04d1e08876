"""What all sections of the options share."""

import copy
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from udbm_plugin.errors import suggest


class Section(BaseModel):
    """A frozen mapping that refuses unknown keys, and offers the nearest valid one."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        defer_build=True,
    )
    hidden: ClassVar[frozenset[str]] = frozenset()
    """Keys that the loader fills in, which the option reference leaves out."""

    @model_validator(mode="wrap")
    @classmethod
    def _explain(cls, data: Any, validate: Callable[[Any], Any]) -> Any:
        if isinstance(data, dict):  # `key: ~` asks for the default, and removes what a base file set
            data = {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        try:
            section = validate(data)
        except ValidationError as error:
            details = []
            for item in error.errors():
                message = item["msg"].removeprefix("Value error, ")
                if item["type"] == "extra_forbidden":
                    message = f"unknown key. {suggest(str(item['loc'][-1]), cls.model_fields)}"
                elif item["type"] == "missing":
                    message = "this key is required."
                elif item["type"] == "model_type":
                    message = f"this must be a section of keys, not {item['input']!r}."
                elif item["type"] not in ("option", "value_error"):
                    message = f"{message}, not {item['input']!r}."
                kind = PydanticCustomError("option", "{message}", {"message": message})
                details.append(InitErrorDetails(type=kind, loc=item["loc"], input=item["input"]))
            raise ValidationError.from_exception_data(cls.__name__, details) from None
        for key, value in data.items() if isinstance(data, dict) else ():
            if isinstance(value, bool) and key in cls.model_fields and not isinstance(getattr(section, key), bool):
                raise ValueError(f"{key} takes a number, not {str(value).lower()}.")
        return section


class Opt(dict[str, Any]):
    """Options as the dict that BasicSR passes around. It keeps the section that it came from, to save parsing it."""

    def __init__(self, section: Section, values: dict[str, Any] | None = None) -> None:
        super().__init__(section.model_dump() if values is None else values)
        self.section: Any = section
        self._as_made = copy.deepcopy(dict(self))

    def edited(self) -> set[str]:
        """The keys whose values a script has changed since."""
        return {key for key in self.keys() | self._as_made.keys() if self.get(key) != self._as_made.get(key)}


class OpenSection(Section):
    """A `type` and the arguments that go to it."""

    model_config = ConfigDict(extra="allow")
    type: str

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"type"})


def _folder_name(name: str) -> str:
    if name.strip(". ") == "" or any(char in name for char in "/\\\0"):
        raise ValueError(f"'{name}' becomes a folder's name, so it must not be empty or hold a slash.")
    if len(name.encode(errors="replace")) > 200:
        raise ValueError("this becomes part of file names, so it must not be over 200 bytes long.")
    return name


FolderName = Annotated[str, AfterValidator(_folder_name)]
