"""What a task learns from the text of the training records, kept as a run's vocabulary.json."""

from typing import Self

from pydantic import BaseModel, ValidationError

from vqa.common.files import write_json
from vqa.stores.runs.folders import RunFolder, damage_error


class Vocabulary(BaseModel):
    """Each task subclasses this. A field that holds a list has a row of weights for each entry."""

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        """Load a run's vocabulary.json, and report it as damaged if a field is invalid."""
        try:
            return cls.model_validate(folder.vocabulary())
        except ValidationError as error:
            problem = error.errors()[0]
            field = problem["loc"][0]
            raise damage_error(folder.vocabulary_file, f"{field}: {problem['msg']}") from None

    def write(self, folder: RunFolder) -> None:
        write_json(folder.vocabulary_file, self.model_dump(exclude_unset=True))

    def extending(self, parent: RunFolder | None) -> Self:
        """This vocabulary joined with the parent run's.

        In each list the parent's entries come first, so that they keep their rows of weights.
        """
        if parent is None:
            return self
        inherited = parent.vocabulary()
        merged = {}
        for name, value in self:  # A pydantic model yields its fields.
            if isinstance(value, list) and isinstance(inherited.get(name), list):
                merged[name] = list(dict.fromkeys([*inherited[name], *value]))
            elif isinstance(value, dict) and name in self.model_fields_set:
                merged[name] = inherited.get(name, {}) | value
        return self.model_copy(update=merged)

    def lists(self) -> dict[str, list[str] | list[int]]:
        """The fields that hold a list, by name."""
        return {name: value for name, value in self if isinstance(value, list)}
