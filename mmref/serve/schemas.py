"""What requests and replies hold. The OpenAPI schema is made from these."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from mmref.datasets.writers.editing import Label, Target
from mmref.serve.limits import MAX_EXPRESSIONS, MAX_TOP_K
from mmref.utils.errors import MMRefError
from mmref.utils.words import split_words

HOW_TO_UPLOAD = "Send the file itself, as in curl -F photo=@FILE"
Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class SentFile:
    name: str
    content: bytes

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except MMRefError as error:
            name = repr(self.name[-100:]) if self.name else "that was sent"
            raise MMRefError(str(error).replace("given as bytes", name)) from None


def _must_be_file(value: Any) -> SentFile:
    if not isinstance(value, SentFile):
        raise MMRefError(f"The server reads no path or URL. {HOW_TO_UPLOAD}.")
    return value


def _must_have_words(text: str) -> str:
    split_words(text)
    return text


FILE_SCHEMA = {"type": "string", "format": "binary"}
PhotoFile = Annotated[SentFile, PlainValidator(_must_be_file), WithJsonSchema(FILE_SCHEMA)]
# Any constraint also makes pydantic refuse the half characters that JSON can spell.
Expression = Annotated[str, Field(min_length=0), AfterValidator(_must_have_words)]
Box = Annotated[
    tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat],
    Field(examples=[[12, 40, 96, 150]]),
    Field(description="x1, y1, x2, y2 in the pixels of the photo as a viewer shows it."),
]
Absent = SkipJsonSchema[None]


class Sent(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Question(Sent):
    photo: PhotoFile | Absent = Field(None, description="The photo, unless `photo_id` is given.")
    photo_id: str | Absent = Field(None, description="From `POST /photos`.", examples=[""])
    text: list[Expression] = Field(
        min_length=1,
        max_length=MAX_EXPRESSIONS,
        description="An expression. Repeat the field for several.",
        examples=[["the left cup"]],
    )
    top_k: Annotated[int, Field(ge=1, le=MAX_TOP_K)] | Absent = Field(
        None, description="Add `others`: further objects, best first, up to `top_k` with the box."
    )
    min_score: FiniteFloat | Absent = Field(
        None, description="Leave out what scores less. With 0, `box` is always the best guess."
    )
    find_all: bool = Field(False, description="Give every match, even for a singular text.")
    masks: bool = Field(False, description="Give each of the `objects` its `mask`.")
    heat: bool = Field(False, description="Add `heat` and `heat_box`.")

    @model_validator(mode="after")
    def _has_one_photo(self) -> Self:
        if self.photo and self.photo_id:
            raise MMRefError("Give a photo or a photo_id, not both.")
        if not self.photo and not self.photo_id:
            raise MMRefError(f"There is no photo. {HOW_TO_UPLOAD}, or give a photo_id.")
        return self


class PhotoUpload(Sent):
    photo: PhotoFile
    preview: bool = Field(default=False, description="Add `preview`.")


class Correction(Sent):
    photo: int = Field(ge=0, description="Which of the photos, counting from 0.")
    text: str = Field(min_length=0)
    box: Box | Absent = None
    objects: tuple[Target, ...] | Absent = Field(None, description="In place of one `box`.")

    @model_validator(mode="after")
    def _has_one_answer(self) -> Self:
        if (self.box is None) == (self.objects is None):
            raise MMRefError("Give each correction either a `box` or a list of `objects`.")
        return self


class Boxes(Sent):
    photo_id: str
    boxes: list[Box] = Field(max_length=MAX_TOP_K)


class Sentences(Sent):
    text: list[Expression] = Field(min_length=1, max_length=MAX_EXPRESSIONS)
    find_all: bool = False
    masks: bool = False


class PhotoNames(Sent):
    photos: list[str]


class PhotoLabels(Sent):
    model_config = ConfigDict(allow_inf_nan=False, str_min_length=0)

    photo: str
    version: str = Field(description="Of the labels that these replace.")
    labels: list[Label]


class NewLabels(Sent):
    photos: list[PhotoLabels]


class Candidate(BaseModel):
    box: Box
    score: float


class RunLengths(BaseModel):
    size: tuple[int, int] = Field(description="The photo's height and width.")
    counts: str = Field(description="COCO's compressed form, which pycocotools decodes.")


class Found(Candidate):
    mask: RunLengths | Absent = Field(None, description="With `masks`.")


class Answer(BaseModel):
    text: str
    box: Box | None = Field(description="The first object's, or null. See also `min_score`.")
    score: float = Field(description="The best guess's.")
    objects: list[Found] = Field(description='What the text means, best first. Empty: "not there".')
    others: list[Candidate] = Field([], description="With `top_k`.")
    unknown_words: list[str] = Field([], description="If the model never saw some of the words.")
    heat: list[list[float]] | None = Field(None, description="With `heat`: rows of 0 to 1.")
    heat_box: Box | None = Field(None, description="What `heat` covers; it may overhang the photo.")


class KeptPhoto(BaseModel):
    photo_id: str
    width: int
    height: int
    preview: str | None = Field(None, description="The photo as the model reads it, as a data URL.")


class Health(BaseModel):
    status: str
    version: str
    model: str
    backend: str
    waiting: int = Field(description="Requests in the model's queues.")


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and how to mend it.")


def validated(schema: type[Schema], fields: Any) -> Schema:
    """`fields` as `schema`, or else an error that tells their first fault in a sentence."""
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        faults = error.errors(include_context=False)
    # A misspelt field is also a missing one, and the spelling is the cause.
    fault = min(faults, key=lambda fault: fault["type"] != "extra_forbidden")
    name = next(map(str, fault["loc"]), "entry")[:50]
    if fault["type"] == "value_error":
        raise MMRefError(fault["msg"].removeprefix("Value error, "))
    if fault["type"] == "extra_forbidden":
        raise MMRefError(f"There is no field {name!r}. Use {', '.join(schema.model_fields)}.")
    if fault["type"] == "missing" and len(fault["loc"]) == 1:
        raise MMRefError(f"The field {name!r} is missing. See /docs.")
    raise MMRefError(f"Cannot use {reprlib.repr(fault['input'])} as {name}. {fault['msg']}.")
