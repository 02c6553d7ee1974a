import zipfile

import huggingface_hub
import pytest

from vqa.extract import parsing
from vqa.extract.spacy_models import ParserUnavailable, find_model


@pytest.mark.slow
def test_a_model_is_downloaded_as_one_file_and_then_found_offline(tmp_path, monkeypatch):
    installed = find_model(parsing.DEFAULT_PARSER)
    with zipfile.ZipFile(tmp_path / "model.whl", "w") as wheel:
        for file in installed.rglob("*"):
            wheel.write(file, "xx_model" / file.relative_to(installed))
    requests = []

    def download(repository, file_name):
        requests.append((repository, file_name))
        return str(tmp_path / "model.whl")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    folder = parsing.find_parser("xx_model", {}).folder
    assert requests == [("spacy/xx_model", "xx_model-any-py3-none-any.whl")]
    assert parsing.parse(folder, ["Who sat?"])["Who sat?"][:, 2].tolist() == [1, 1, 1]

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert find_model("xx_model") == folder
    with pytest.raises(ParserUnavailable, match="spacy download xx_other"):
        find_model("xx_other")
