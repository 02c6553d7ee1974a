import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqa.extract import parsing
from vqa.pretrained.hub import BERT, pretrained_file
from vqa.tasks.dsr.wordpieces import WordPieces, load_tokenizer, piece_governors


@pytest.fixture(scope="module")
def text():
    folder = parsing.find_parser(None, {})[1]
    tokenizer = load_tokenizer(pretrained_file(BERT, "tokenizer.json", ""))
    return WordPieces(tokenizer, None, lambda one: parsing.parse(folder, [one])[one], 24)


def arcs(text, question):
    ids, governors = text.encode(question)
    pieces = [text.tokenizer.id_to_token(one) for one in ids]
    return [(piece, pieces[governor]) for piece, governor in zip(pieces, governors, strict=True)]


def test_subword_rule_by_hand():
    # "he un ##plug ##ged it": both pronouns hang on the verb, which is the root.
    spans = [(0, 2), (3, 5), (5, 9), (9, 12), (13, 15)]
    assert piece_governors(spans, [(0, 2, 1), (3, 12, 1), (13, 15, 1)]) == [3, 2, 3, 3, 3]


def test_curly_apostrophes_and_accents_align_as_plain_text_does(text):
    assert arcs(text, "What\u2019s in the man\u2019s café?") == [
        tuple(piece.replace("'", "\u2019") for piece in arc)
        for arc in arcs(text, "What's in the man's cafe?")
    ]


def test_each_sentence_has_its_own_root(text):
    found = arcs(text, "She sat. He ran.")
    assert {("she", "sat"), ("sat", "sat"), ("he", "ran"), ("ran", "ran")} <= set(found)
    assert (found[0], found[-1]) == (("[CLS]", "[CLS]"), ("[SEP]", "[SEP]"))


@given(
    st.text("ab é\u2019'.?中[SEP]\u200b-", min_size=1, max_size=90),
    st.sampled_from(["", "a red cup"]),
)
def test_governors_stay_inside_any_sequence(text, question, option):
    ids, governors = text.encode(question, option)
    assert len(ids) == len(governors) <= 24
    assert all(0 < governor < len(ids) - 1 for governor in governors[1:-1])
    assert ids.count(text.sep_row) == 1
    assert not option or ids[-4:-1] == text.encode(option)[0][1:-1]
