"""DSR reads each text whole and as its pretrained models expect, or else it refuses the text."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import vqa
from tests import helpers, tiny_models
from vqa.evaluate.loading import TrainedRun
from vqa.pretrained.hub import BERT, pretrained_file
from vqa.stores.runs.folders import RunFolder
from vqa.tasks import scripts
from vqa.tasks.dsr import initial
from vqa.tasks.dsr.wordpieces import load_tokenizer

PREAMBLE = "what came " * 70
THAI = "หญ้าสีอะไร"
CPU = torch.device("cpu")


def write_questions(name, first, last, test_first=None, parser="none"):
    """Store a data set in which the question `first` has the answer red, and `last` blue."""
    rows = [("video", "split", "question", "answer")]
    for index, split in enumerate(["train"] * 8 + ["val"] * 2 + ["test"] * 2):
        question = test_first if test_first and split == "test" else first
        rows += [(f"v{index}", split, question, "red"), (f"v{index}", split, last, "blue")]
    annotations = helpers.write_csv(Path(f"{name}.csv"), rows)
    vqa.extract_features(annotations=annotations, store="store", dataset=name, parser=parser)


@pytest.fixture
def train(toy):
    """Train a tiny blind model on a data set of `write_questions`."""

    def train_blind(dataset, run="run", preset="small", init=None, **more):
        settings = toy.tiny("dsr", epochs=1) | more
        return vqa.train_model(
            "dsr", "store", dataset=dataset, run=run, preset=preset, blind=True, init=init,
            settings=settings,
        )  # fmt: skip

    return train_blind


def probabilities(run, question, **loading):
    return vqa.load_run(run, **loading).ask(".", question).probabilities


def reads_the_end(run):
    return probabilities(run, PREAMBLE + "first") != probabilities(run, PREAMBLE + "last")


def train_as_an_earlier_release(monkeypatch, train, dataset, **more):
    real = initial.fit_shared_fields

    def without_new_fields(*arguments):
        fields, tokenizer = real(*arguments)
        del fields["text_rules"], fields["bert"]
        return fields, tokenizer

    with monkeypatch.context() as patch:
        patch.setattr(initial, "fit_shared_fields", without_new_fields)
        return train(dataset, "old", **more)


@pytest.mark.slow
def test_a_question_after_a_long_preamble_is_learned(train):
    write_questions("long", PREAMBLE + "first", PREAMBLE + "last")
    run = train("long", epochs=40, batch_size=8, dropout=0)
    assert RunFolder(run).results().splits[0].metrics["accuracy"] == 1


@pytest.mark.parametrize("preset", ["small", "best"])
def test_a_run_of_short_questions_reads_a_long_one_whole_and_in_order(train, preset):
    write_questions("short", "first", "last")
    run = train("short", preset=preset, question_encoder="")
    assert reads_the_end(run)
    orders = [probabilities(run, PREAMBLE + words) for words in ("first last", "last first")]
    assert orders[0] != orders[1]


def test_text_past_the_limit_is_refused_with_a_count(cli, train):
    too_long = "red " * 2047
    write_questions("short", "first", "last")
    write_questions("long", "first", "last", test_first=too_long)
    with pytest.raises(vqa.VqaError, match=r"2 of the 4 test questions .* 2,049 tokens.* 2,048"):
        train("long")
    run = train("short")
    refusal = cli("predict", run, "--store", "store", "--dataset", "long", code=1)
    assert "2 of the 4 test questions" in refusal.text
    with pytest.raises(vqa.VqaError, match="needs 2,049 tokens"):
        probabilities(run, too_long)
    assert probabilities(run, "red " * 2046)


def test_an_old_run_still_cuts_its_text_and_its_child_does_not(train, monkeypatch):
    write_questions("long", PREAMBLE + "first", PREAMBLE + "last")
    old = train_as_an_earlier_release(monkeypatch, train, "long")
    assert not reads_the_end(old)
    assert reads_the_end(train("long", "child", init=old))


def test_long_training_text_gets_all_of_berts_positions_and_no_more(train):
    bert = tiny_models.bert(Path("bert").absolute())
    sizes = {"width": 16, "heads": 2, "fusion_layers": 1, "bert": str(bert), "preset": "paper"}
    tokenizer = Tokenizer.from_file(str(bert / "tokenizer.json"))
    tokenizer.add_tokens([f"spare{index}" for index in range(80 - tokenizer.get_vocab_size())])
    tokenizer.save(str(bert / "tokenizer.json"))
    write_questions("long", PREAMBLE + "first", PREAMBLE + "last")
    run = train("long", **sizes)
    assert len(load_file(run / "weights.safetensors")["question.positions.weight"]) == 512
    with pytest.raises(vqa.VqaError, match=r"can read 512.*--preset small"):
        probabilities(run, "red " * 511)
    facts = RunFolder(run).manifest().facts
    assert facts["pretrained"].startswith("bert (weights ") and "/" not in json.dumps(facts)


def test_an_unknown_script_is_refused_except_by_an_old_run(train, monkeypatch):
    write_questions("thai", f"{THAI}?", "เลือดสีอะไร?")
    with pytest.raises(vqa.VqaError, match=r"100% of the \w+ questions.*multilingual-cased"):
        train("thai")
    assert probabilities(train_as_an_earlier_release(monkeypatch, train, "thai"), THAI)


def test_a_few_odd_characters_are_taken_but_a_question_of_them_is_not(train):
    write_questions("odd", "what came first? \N{CAT FACE}", "what came last, 猫?")
    run = train("odd")
    with pytest.raises(vqa.VqaError, match="multilingual"):
        probabilities(run, THAI)


@pytest.mark.parametrize("text", ["草是什么颜色\uff1f", "गेंद किस रंग की है?", f"{THAI}?"])
def test_the_english_tokenizer_cannot_read_these(text):
    tokenizer = load_tokenizer(pretrained_file(BERT, "tokenizer.json", ""))
    how = {"unknown_id": 100, "what": "them", "multilingual_option": ""}
    scripts.require_readable([text] + ["Où est le café?"] * 20, tokenizer, **how)
    with pytest.raises(vqa.VqaError, match="cannot read 50% of them"):
        scripts.require_readable([text, "Où est le café?"], tokenizer, **how)


def test_an_english_parser_gives_another_language_no_dependency_head(train, in_process):
    write_questions("german", "Welche Farbe kam zuerst?", "Welche Farbe kam zuletzt?", parser=None)
    weights = [
        load_file(train("german", run, dependency=dependency) / "weights.safetensors")
        for run, dependency in (("default", True), ("without", False))
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert RunFolder("default").manifest().facts["dependency_head"] is False


@pytest.mark.parametrize("preset", ["small", "best"])
def test_ask_takes_no_more_options_than_a_file_may_have(train, preset):
    write_questions("short", "first", "last")
    encoder = str(tiny_models.bert(Path("encoder"))) if preset == "best" else ""
    run = vqa.load_run(train("short", preset=preset, question_encoder=encoder))
    with pytest.raises(vqa.VqaError, match="There are 1,000 options"):
        run.ask(".", "first", options=[str(number) for number in range(1000)])


def write_roberta_like(folder, kind):
    """Save a tiny encoder that reads 38 tokens. Its vocabulary also has BERT's special tokens."""
    specials = ["<s>", "<pad>", "</s>", "<unk>", "[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    words = ["what", "Ġcame", "Ġfirst", "Ġlast", "red", "Ġred", "blue"]
    vocabulary = {piece: index for index, piece in enumerate([*specials, *words])}
    pieces = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token="<pad>")
    config = transformers.AutoConfig.for_model(
        kind, **tiny_models.SIZES, vocab_size=len(vocabulary), max_position_embeddings=40
    )
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mpnet", "roberta"])
def test_a_question_encoder_gets_the_librarys_own_tokens(train, kind):
    model, tokenizer = write_roberta_like("encoder", kind)
    write_questions("short", "what came first", "what came last")
    run = train("short", preset="best", question_encoder="encoder")
    task, _ = TrainedRun.open(run).load(None, CPU)
    with torch.no_grad():
        states = model(**tokenizer("what came first", return_tensors="pt")).last_hidden_state
    embedding = task.question_encoder.embed("what came first")
    torch.testing.assert_close(embedding, states[0].mean(0), atol=2e-3, rtol=0)
    assert task.word_pieces.unknown_row not in task.word_pieces.encode("what came first").rows
    assert probabilities(run, "red " * 36)
    with pytest.raises(vqa.VqaError, match="can read 38"):
        probabilities(run, "red " * 37)


def test_a_moved_question_encoder_is_found_with_text_model(train):
    encoder = tiny_models.bert(Path("encoder").absolute())
    write_questions("short", "first", "last")
    run = train("short", preset="best", question_encoder=str(encoder))
    facts = RunFolder(run).manifest().facts
    assert "tokenizer" in facts["pretrained"] and "/" not in json.dumps(facts)
    expected = probabilities(run, "what came first")
    moved = shutil.move(encoder, "moved")
    with pytest.raises(vqa.VqaError, match="--text-model"):
        probabilities(run, "what came first")
    assert probabilities(run, "what came first", text_model=moved) == expected
    helpers.flip_a_bit(Path(moved, "model.safetensors"))
    with pytest.raises(vqa.VqaError, match="not those that this run was made with"):
        vqa.load_run(run, text_model=moved)
