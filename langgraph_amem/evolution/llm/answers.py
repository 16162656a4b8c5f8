"""The shapes of the LLM's answers. The schemas that it is sent are generated from these.

A schema states no sizes, which Bedrock and Gemini refuse. Planning cuts an answer to size.
"""

import json
from typing import Any, get_origin

from pydantic import BaseModel, Field, ValidationInfo, field_validator, model_validator

from .structured import as_storable


def _choice(default: str, *choices: str) -> Any:
    return Field(default=default, json_schema_extra={"enum": list(choices)})


class Lenient(BaseModel, coerce_numbers_to_str=True):
    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: object, info: ValidationInfo) -> object:
        """Models write null for an empty field, and sometimes a list as a string of JSON."""
        field = cls.model_fields[info.field_name or ""]
        if value is None or value == "":
            return field.get_default(call_default_factory=True)
        if isinstance(value, str) and get_origin(field.annotation) is list:
            return as_storable(json.loads(value)) if value.lstrip().startswith("[") else [value]
        return value


class Description(Lenient):
    id: str = ""
    context: str = ""
    keywords: list[str] = []
    tags: list[str] = []


class ProposedLink(Lenient):
    id: str = ""
    kind: str = _choice("related", "updates", "continues", "same")

    @model_validator(mode="before")
    @classmethod
    def _bare_id(cls, value: object) -> object:
        return {"id": value} if isinstance(value, str) else value


class ProposedFact(Lenient):
    quote: str = ""
    fact: str = ""
    subject: str = ""
    about: str = _choice("speaker", "speaker", "other")
    certain: bool = True
    until: str = ""
    standing: bool = False
    replaces: list[str] = []


class Card(Description):
    summary: str = ""
    situations: list[str] = []
    links: list[ProposedLink] = []
    revisions: list[Description] = []
    facts: list[ProposedFact] = []


class Digest(Lenient):
    id: str = ""
    text: str = ""


class Proposal(Lenient):
    """How the new notes fit into the memory."""

    notes: list[Card] = []
    digests: list[Digest] = []

    @model_validator(mode="before")
    @classmethod
    def _lone_digest(cls, value: object) -> object:
        if isinstance(value, dict) and isinstance(text := value.get("digest"), str):
            return {"digests": [{"id": "t1", "text": text}], **value}
        return value


# The two verdicts point opposite ways, so a model that says yes to everything replaces nothing.
class ClaimVerdict(Lenient):
    id: str = ""
    supported: bool = False


class PairVerdict(Lenient):
    id: str = ""
    old_still_holds: bool = True
    rest: str = ""


class Verdicts(Lenient):
    """Which claims the speaker's words support, and which old facts still hold."""

    claims: list[ClaimVerdict] = []
    pairs: list[PairVerdict] = []
