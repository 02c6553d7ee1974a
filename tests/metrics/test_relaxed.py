"""Tables of replies, each with the answer that a person reads in it."""

import pytest

from vqa.metrics.relaxed import Candidates, read_reply

CANDIDATES = Candidates(
    [
        *("man", "woman", "child", "person", "dog", "cat", "cup", "ball", "table", "kitchen"),
        *("dance", "sing", "play", "run", "guitar", "red", "blue", "black and white", "ice cream"),
        *("answer", "video", "show", "look", "animal", "animation", "1", "two", "21", "100"),
        *("yes", "no", "before", "after", "杯子", "狗", "чашка"),
    ]
)
HOLDING = "What is the man holding?"
OPEN_REPLIES = [
    # Framing and markup
    (HOLDING, " CUP ", "cup"),
    (HOLDING, "A cup.", "cup"),
    (HOLDING, "The answer is cup.", "cup"),
    (HOLDING, "The answer is answer.", "answer"),
    (HOLDING, "The video shows a cup.", "cup"),
    (HOLDING, "The video shows a video.", "video"),
    (HOLDING, "Based on the clip, it looks like a **cup**.</s>", "cup"),
    (HOLDING, '```json\n{"reason": "no ball", "answer": "cup"}\n```', "cup"),
    (HOLDING, "USER: Is it a ball?\nASSISTANT: A cup.", "cup"),
    # Thinking, reasons and second thoughts
    (HOLDING, "<think>The answer is ball.</think>A cup.", "cup"),
    (HOLDING, "<think>It is a cup, or", None),
    (HOLDING, "Let me look. A dog runs by a table. He is holding a cup.", "cup"),
    (HOLDING, "A cup, because the woman has the ball.", "cup"),
    (HOLDING, "He is holding a cup. So the woman must have the ball.", "cup"),
    (HOLDING, "Since the dog has the ball, he must have a cup.", "cup"),
    (HOLDING, "It is a ball. Wait, it is a cup.", "cup"),
    (HOLDING, "The answer is ball. No, the final answer is cup.", "cup"),
    # The word that fills the question's gap
    (HOLDING, "The person in the kitchen is holding a red cup over a table.", "cup"),
    (HOLDING, "He is holding an ice cream.", "ice cream"),
    ("Who sings?", "The person who sings is a man", "man"),
    ("Who sings to the woman?", "A man sings to the woman in a kitchen.", "man"),
    ("Who does the woman hug?", "The woman hugs a dog.", "dog"),
    ("Who talks to a man?", "Another man talks to the man.", "man"),
    ("Where is the dog?", "The dog has a ball in the kitchen.", "kitchen"),
    ("What colour is the car?", "The man drives a red car.", "red"),
    ("What colour is the car?", "The car is black and white.", "black and white"),
    ("What is the man doing?", "A person is playing guitar.", "play"),
    ("Is it a cup or a ball?", "The man has a ball.", "ball"),
    ("Did he sit before or after eating?", "He sat down after eating.", "after"),
    # Inflections, numbers and other scripts
    ("What are they doing?", "People are dancing.", "dance"),
    ("What are they doing?", "They are singing.", "sing"),
    ("What did he do?", "He ran.", "run"),
    ("Who sings?", "Some children.", "child"),
    ("What is it?", "Animations.", "animation"),
    ("How many dogs?", "The man has 2 dogs.", "two"),
    ("How many?", "There are twenty-one.", "21"),
    ("How many?", "There are one hundred.", "100"),
    ("他拿着什么", "他拿着一个杯子。", "杯子"),
    ("他拿着什么", "不是狗\uff0c是杯子。", "杯子"),
    ("Что это?", "Это чашка.", "чашка"),
    # Denials, hedges and refusals
    (HOLDING, "It is a cup, not a ball.", "cup"),
    (HOLDING, "It isn\u2019t a ball; it's a cup.", "cup"),
    (HOLDING, "Instead of a ball, he has a cup.", "cup"),
    (HOLDING, "I cannot see a cat.", None),
    (HOLDING, "It doesn\u2019t look like a cat.", None),
    (HOLDING, "A cup is not visible.", None),
    (HOLDING, "A cup or a ball.", None),
    (HOLDING, "I'm sorry, but I can't tell from the video.", None),
    (HOLDING, "I don't know.", None),
    (HOLDING, "", None),
    ("How many?", "More than one", "More than one"),
    ("Is it a cup or a man?", "Is it a cup or a man?", None),
    ("What is not shown?", "The video does not show a cat.", "cat"),
    # An answer that is no candidate stays in the reply's words.
    (HOLDING, "A bottle instead of a cup", "A bottle instead of a cup"),
    (HOLDING, "The video shows a zebra", "The video shows a zebra"),
    (HOLDING, "Nothing", "Nothing"),
    ("Who sings?", "A man and a woman", "A man and a woman"),
    (HOLDING, "cup, ball, cat", "cup, ball, cat"),
    # Yes or no
    ("Is it red?", "No, it is a cup.", "no"),
    ("Is the room empty?", "Yes, no one is there.", "yes"),
    ("Is the door open?", "Based on the video, yes, it is.", "yes"),
    ("Is the door open?", "The door is not open.", "no"),
    ("Is the door open?", "The door in the video is open.", "yes"),
    ("Is the door open?", "It isn't.", "no"),
    ("Is he alone?", "No one else is there, so he is alone.", "yes"),
    ("Is he walking or running?", "No, he sits.", "no"),
    ("Is the door open?", "I cannot tell whether the door is open.", None),
    ("Is it red?", "Yes and no.", None),
    ("门开着吗", "是的\uff0c门开着。", "yes"),
]


@pytest.mark.parametrize(("question", "reply", "answer"), OPEN_REPLIES)
def test_open_questions(question, reply, answer):
    assert read_reply(reply, question, CANDIDATES) == answer


THINGS = ["a book", "a cup", "a red cup", "a phone"]
WAYS = ["moving from left to right", "moving from right to left", "not moving"]
ORDERS = ["sitting and then eating", "eating and then sitting"]
CHOICE_REPLIES = [
    # Letters and positions
    *((THINGS, reply, "B") for reply in ("B", "b.", "(B) a cup", "**B**", "Option B", "[b]")),
    *((THINGS, reply, "B") for reply in ("\\boxed{\\text{B}}", "<answer>B</answer>", "选项B")),
    *((THINGS, reply, "B") for reply in ("答案是\uff22。", "The second option.", "Option 2")),
    *(
        (THINGS, reply, "B")
        for reply in ("It must be (B).", "I choose B", "It's B.", "정답은 B입니다")
    ),
    (THINGS, "A\nShe reads.", "A"),
    (THINGS, "The answer is A because she reads.", "A"),
    (THINGS, "A phone.", "D"),
    (THINGS, "The answer is a phone.", "D"),
    (THINGS, "E", None),
    # A stated choice wins
    (THINGS, "B\n\nA phone and a book are on the table.", "B"),
    (THINGS, "The answer is B. The other options are not shown.", "B"),
    (THINGS, "A book lies there. The best option for this video is:\n\nD. a phone", "D"),
    (THINGS, "The answer is A. Wait, no. The answer is D.", "D"),
    (THINGS, "The answer is D. Another option is A.", "D"),
    (THINGS, "<think>At first I see a cup.</think><answer>D</answer>", "D"),
    (THINGS, "A book is there.\nShe talks into something.\n\nD", "D"),
    (THINGS, "Option A is incorrect. Option D is correct.", "D"),
    (THINGS, "A. a book: no.\nB. a cup: no.\nSo she has a phone.", "D"),
    (THINGS, "A: she reads nothing.\nB: she drinks nothing.\nD is the correct answer.", "D"),
    (THINGS, "The answer is not A, but D.", "D"),
    # Words
    (THINGS, "A red cup is on the table", "C"),
    (THINGS, "She holds two phones, not a book.", "D"),
    (THINGS, "It is a phone, because a book would be larger.", "D"),
    (THINGS, "At first I see a book. Looking closer, it is a phone.", "D"),
    (["A. Red.", "B. Blue."], "The wall is blue.", "B"),
    (["水壶", "梯子"], "他拿着梯子。", "B"),
    (["1", "2", "3"], "There are two people.", "B"),
    (["slow", "fast"], "It moves slowly.", "A"),
    (WAYS, "The ball moves from the right side to the left.", "B"),
    (WAYS, "The ball does not move at all.", "C"),
    (ORDERS, "He sits down after he has eaten.", "B"),
    (["yes", "no"], "Yes, there is no doubt.", "A"),
    (["yes", "no"], "No, he is not.", "B"),
    # No single answer
    *((THINGS, reply, None) for reply in ("A or B", "A, B, D", "(A) a cup", "It isn't A.")),
    *((THINGS, reply, None) for reply in ("a book and a cup", "Not a cup", "I cannot choose A.")),
    (THINGS, "The answer is either B or D.", None),
    (THINGS, "A. a book\nB. a cup\nC. a red cup\nD. a phone", None),
    (THINGS, "None of the options; she takes Vitamin A.", None),
    (["yes", "no"], "There is no way to tell.", None),
]


@pytest.mark.parametrize(("options", "reply", "letter"), CHOICE_REPLIES)
def test_options(options, reply, letter):
    expected = None if letter is None else "ABCD".index(letter)
    assert read_reply(reply, "What is it?", options) == expected
