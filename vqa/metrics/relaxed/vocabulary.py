"""The closed classes of words that the reader knows. Inflected words are in their base forms."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _words("a an the")
AUXILIARIES = _words("be do have can could will would shall should may might must")
PRONOUNS = _words("i you he she it we they me him her us them his its their my your our there")
PLACE_PREPOSITIONS = _words("in on at inside into onto near under behind beside by through 在")
PREPOSITIONS = PLACE_PREPOSITIONS | _words("of to for from with about as during")
JOINERS = _words("and or nor , / 和 或")
ALTERNATIVES = _words("or / 或")
QUESTION_WORDS = _words("what who whom whose which where when why how")
PUNCTUATION = _words(", ; : . ! ? / 。")
NEGATIONS = _words(
    "not no never neither nor none nothing nobody 不 没 无 非 не ни nicht kein keine pas não"
)
_OTHER_FUNCTION_WORDS = _words(
    "this that these those some any also just very quite really here then so but if whether than "
    "while because since 是 的 了 着 个 他 她 它 有 这 那 们 吗"
)
FUNCTION_WORDS = (
    ARTICLES
    | AUXILIARIES
    | PRONOUNS
    | PREPOSITIONS
    | JOINERS
    | QUESTION_WORDS
    | PUNCTUATION
    | NEGATIONS
    | _OTHER_FUNCTION_WORDS
)
# Words with which a model talks about the video and about answering, and not about what happens.
FRAMING_WORDS = _words(
    "video clip footage frame scene image picture screen show see look watch appear seem depict "
    "display feature contain present visible observe notice think believe say tell guess suggest "
    "indicate conclude conclusion answer question option choice correct best good final "
    "likely probably possibly maybe perhaps clearly definitely certainly actually most main like "
    "base provide give sure therefore thus hence overall finally evidence kind sort something "
    "let step carefully closely consider okay ok well wait hope help make point confident"
)
COLOURS = _words(
    "black white grey gray red orange yellow green blue purple violet pink brown gold golden "
    "silver beige blond blonde"
)

_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBERS = {
    **{word: number for number, word in enumerate(_BELOW_TWENTY.split())},
    **{word: 10 * number for number, word in enumerate(_TENS.split(), 2)},
    **{character: number for number, character in enumerate("零一二三四五六七八九十")},
    "twice": 2,
    "两": 2,
    "hundred": 100,
    "thousand": 1000,
}
