"""Finding a user's standing wishes, such as "Always answer in metric", with no LLM.

A wish is shown to the model in every later turn, so a false one costs more than a missed one,
which can still be found by search. Once an LLM has read the turn, its facts decide instead.
"""

import re

MAX_MESSAGE_CHARS = 600  # A longer message is a task or a pasted text, and its rules are its own.

_SENTENCE = re.compile(r"\S.*?(?:[.!?;](?=\s|$)|[。！？]|$)", re.MULTILINE)
# What follows a colon, or stands in quotation marks, is often somebody else's text.
_QUOTED = re.compile(r'```.*|^\s*>[^\n]*|["“«„「][^"”»“」]*["”»“」]|(?<!\d):\s.*', re.M | re.DOTALL)
# After these, a colon introduces the user's own words.
_LEAD_IN = re.compile(
    r"\b(note|remember|reminder|important|rule|also|btw|ps|(?:one|another)(?: \w+){1,2}"
    r"|from now on|going forward):(?=\s)",
    re.IGNORECASE,
)
_FOR_ONE_TASK = re.compile(
    r"\b(?:act(?:ing)? (?:as|like)|pretend|role.?play|in character|let'?s play|you are (?:now|an?)"
    r"|(?:for|in|during) this (?:\w+ )?(?:chat|conversation|thread|game|story|task|session)"
    r"|for now|this time|(?:just|only) (?:for )?today)\b"
)

_POLITE = (
    r"(?:(?:please|pls|kindly|and|also|but|oh|so|ok|okay|hey|hi|thanks|actually|just|btw|by the way"
    r"|note|remember|reminder|important|rule|ps|(?:one|another)(?: \w+){1,2}"
    r"|(?:can|could|would|will) you|you (?:should|must)|i(?: want| need|'d like| would like) you to"
    r"|(?:remember|be sure) to|make sure (?:to|you))[, ]+)*"
)
# An order starts with a bare verb. "Never been there" and "Always good to talk" do not.
_VERB = (
    r"(?!(?:\w+[a-df-z]ed|\w{3,}ing|\w{2,}[a-oq-z]ly|\w+[a-rtv-z]s|been|had|did|got|heard"
    r"|saw|seen|done|gone|went|met|felt|thought|knew|known|made|said|told|mind|again|before"
    r"|once|a|an|the|in|on|at|to|too|so|up|i|it|we|you|he|she|they|my|our|that|there|here"
    r"|good|great|nice|happy|glad)\b)[a-z]+"
)
_HENCEFORTH = (
    r"(?:from now on|from here on|going forward|henceforth|in (?:the )?future"
    r"|(?:in|for) (?:all|every|future) (?:of )?(?:your |my )?(?:future )?"
    r"(?:answer|repl|response|message|conversation|chat)\w*)"
)
_ORDER = (
    r"(?:answer|reply|respond|write|speak|talk|use|give|show|keep|call|address|include|format|be"
    r"|stop|don'?t|do not|avoid|skip)\b"
)
_ENGLISH = (
    rf"(?:always|never(?: ever)?|(?:don'?t|do not) ever) {_VERB} ",
    rf"{_HENCEFORTH}[, ]+{_POLITE}"
    rf"(?:no |only |always |never |when |i (?:want|prefer|would like)|i'd like|{_ORDER})",
    rf"from now on[, ]+{_POLITE}{_VERB} ",
    rf"{_ORDER}.*\b(?:{_HENCEFORTH}|any ?more|ever again|every time|at all times|always\W*$)",
    rf"(?:whenever|every time|any time|when) (?:i ask|you)\b[^,]*, {_POLITE}"
    rf"(?:always|never|{_ORDER})",
    r"i always want (?:you|your|answers|replies)\b",
)
_IN_ENGLISH = re.compile(rf"{_POLITE}(?:{'|'.join(_ENGLISH)})")
# Elsewhere, a wish needs both an order to answer or write, and a word for "always" or "never".
_ORDERS_TO_ANSWER = re.compile(
    r"^(?:[\w']+,? ){0,3}(?<!ich )(?<!je )(?<!él )(?:antworte|schreibe?|verwende|réponds|répondez"
    r"|respónde(?:me)?|responde|responda|rispondi(?:mi)?|отвечай(?:те)?|пиши(?:те)?)\b"
    r"|[请用].*回[答复]|(?:答えて|回答して|返信して)"
)
_ALWAYS = re.compile(
    r"\b(?:immer|nie(?:mals)?|ab (?:jetzt|sofort)|toujours|désormais|siempre|sempre|nunca|всегда)\b"
    r"|总是|始终|一直|以后|いつも|常に|今後"
)
_ASKS_POLITELY = re.compile(r"\b(?:can|could|would|will) you\b")


def wishes_in(message: str) -> list[str]:
    """The sentences in which a message tells the assistant how to behave from now on."""
    if len(message) > MAX_MESSAGE_CHARS or _FOR_ONE_TASK.search(_plain(message)):
        return []
    # Quoted text is blanked for the test only, since a wish may name a "word" to avoid.
    own = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), _LEAD_IN.sub(r"\1,", message))
    return [
        message[sentence.start() : sentence.end()]
        for sentence in _SENTENCE.finditer(own)
        if _is_wish(_plain(sentence[0]))
    ]


def _plain(text: str) -> str:
    return text.lower().replace("’", "'")


def _is_wish(sentence: str) -> bool:
    if sentence.endswith(("?", "？")) and not _ASKS_POLITELY.search(sentence):
        return False
    in_another_language = _ORDERS_TO_ANSWER.search(sentence) and _ALWAYS.search(sentence)
    return bool(in_another_language or _IN_ENGLISH.match(sentence))
