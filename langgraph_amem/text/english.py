"""The word lists, patterns and example sentences by which queries and notes are read.

These may add a bonus or read a date. None of them decides that something is not searched or
stored, unless the whole message consists of the known phrases in `SMALL_TALK` or `OVERVIEW`.
"""

import re

# Small talk. The patterns read lower-cased words that are joined by single spaces.

_ASKS_AFTER = (
    r"how (?:are|r) (?:you|u|things)(?: doing)?(?: today)?|how (?:is|s) it going|what s up"
    r"|how have you been|how s your day|are you there"
)
_PHRASES = (
    _ASKS_AFTER,
    r"(?:hi|hello|hey)(?: there| again)?|hiya|yo|good (?:morning|afternoon|evening|night)",
    r"(?:bye|goodbye)(?: for now)?|goodnight|take care|nice to meet you",
    r"(?:see you|talk(?: to you)?) (?:later|soon|tomorrow)|see you",
    r"have a (?:good|great|nice|lovely) (?:one|day|evening|night|weekend)",
    r"(?:thanks|thank you)(?: so much| very much| a lot| again)?(?: for (?:your|the) help)?",
    r"many thanks|thx|cheers|(?:i )?appreciate it|you re welcome|no worries|no problem|you too",
    r"(?:that s |that is |sounds |very )?"
    r"(?:good|great|perfect|awesome|amazing|brilliant|excellent|cool|nice|fine|interesting)",
    r"ok|okay|alright|all right|got it|noted|understood|makes sense|i see|that s all",
    r"yes|yeah|yep|sure|please|no|nope|ah|oh|hmm|ha|haha|lol|wow",
    "danke|hallo|tschüss|bonjour|merci|salut|hola|gracias|adiós|ciao|grazie|olá|obrigad[oa]",
    "привет|спасибо|пока|你好|谢谢|再见|好的|こんにちは|ありがとう|안녕하세요|감사합니다",
)
SMALL_TALK = re.compile(rf"(?:(?:{'|'.join(_PHRASES)})(?: |$))*+")  # It never backtracks.
ASKS_AFTER = re.compile(_ASKS_AFTER)  # These are the only questions that count as small talk.
ASSENT = re.compile(r"\b(?:yes|yeah|yep|sure|please)\b", re.IGNORECASE)
PARTING = re.compile(
    r"\b(?:(?:good ?)?(?:bye|night)|see (?:you|ya)|talk(?: to you)? (?:later|soon|tomorrow)"
    r"|take care|have a \w+ (?:one|day|evening|night|weekend)|(?:i )?(?:have|got|need) to go"
    r"|gotta go|that(?: s| is| will be) (?:all|it|enough)|nothing else|thanks|thank you|thx|cheers"
    r"|danke|tschüss|gute nacht|auf wiedersehen|bis (?:bald|morgen|später)|merci|au revoir"
    r"|bonne nuit|à (?:bientôt|demain)|gracias|adiós|hasta (?:luego|mañana)|buenas noches|ciao"
    r"|grazie|arrivederci|tchau|obrigad[oa]|спасибо|пока|до свидания|谢谢|再见|晚安|ありがとう"
    r"|さようなら|おやすみ|감사합니다)\b"
)
PARTING_FILLER = re.compile(r"\b(?:for (?:now|today)|later|soon|tomorrow|then|and)\b")

# Questions about the memory itself. Any word outside the vocabulary is a subject to search for.
OVERVIEW = re.compile(
    r"\b(?:(?:know|remember|recall|learn(?:ed|t)|tell me)\b.*\b(?:about (?:me|myself|us)|who i am)"
    r"|you (?:still )?(?:know|remember) me|what (?:\w+ ){1,3}(?:remember|recall)|who am i"
    r"|(?:what|where) (?:\w+ )?we\b.*\b(?:talk\w*|discuss\w*|chat\w*|off)|where were we"
    r"|what (?:\w+ )?i (?:say|said|tell|told|ask\w*)"
    r"|our (?:\w+ )?(?:conversation|chat|discussion)s?)\b"
)
OF_THE_CONVERSATION = re.compile(r"\b(?:we|our|last)\b", re.IGNORECASE)  # Not of the user.
_OVERVIEW_VOCABULARY = """
    about again all already am and anything ask asked before can chat chats chatted chatting
    conversation conversations could did discuss discussed discussing discussion do earlier else
    everything far from had have hello hey hi i in know last learned learnt leave left me myself
    of off ok okay our past please previous previously recall recap remember remind said say so
    still summarise summarize talk talked talking tell the time to told us ve was we were what
    where who you
"""
OVERVIEW_WORDS = frozenset(_OVERVIEW_VOCABULARY.split())

# Reading a query or a note.

# As speakers these are roles, and in a query they are ordinary words.
ROLES = frozenset({"user", "human", "customer", "assistant", "ai", "agent", "system", "support"})
POINTS_BACK = re.compile(
    r"^\W*(?:and|but|so|also|then|what about|how about)\b"
    r"|\b(?:it|its|that|those|these|they|them|their|he|him|his|she|her|ones?|same|other|else)\b",
    re.IGNORECASE,
)
_OF_THE_PAST = (
    r"(?:did|have|had|was|were) (?:i|you)|you (?:said|told|gave|suggested|recommended|mentioned)"
    r"|remember|remind|last time"
)
ASKS_OF_THE_PAST = re.compile(rf"\b(?:{_OF_THE_PAST})\b", re.IGNORECASE)
PERSONAL = re.compile(
    rf"\b(?:my|mine|our|we|(?:about|for) me|am i|(?<!how )(?:do|should) i|{_OF_THE_PAST})\b",
    re.IGNORECASE,
)
# A capital in the middle of a sentence marks a place, a person or a title.
NAME = re.compile(r' [a-z]+ ["“]?[A-Z]\w')
_ANSWERED = (
    r"said|told|gave|wrote|made|sent|showed|shared|drafted|listed|suggested|recommended|mentioned"
    r"|advised|proposed|provided|explained|answered|replied|described|outlined|came up with"
)
ASKS_OF_REPLY = re.compile(
    rf"\b(?:did you|you(?:'ve|'d| have| had)? (?:\w+ )?(?:{_ANSWERED})"
    r"|(?:your|that|the (?:full|whole|same)) (?:\w+ ){0,2}"
    r"(?:advice|answer|reply|response|suggestion|recommendation|explanation)s?"
    r"|(?:paste|show|send|give|print|write|see)\b[^.?!]{0,60}\bagain|resend"
    r"|repeat (?:the|that|what)|word for word|verbatim"
    r"|what was (?:step|point|item|tip|number|day) \d)\b",
    re.IGNORECASE,
)
# It asks for many notes, and not for one.
BROAD = re.compile(
    r"\b(?:summar(?:y|i[sz]e)|sum up|recap|overview|timeline|(?:in|the) order in|in order(?! to)"
    r"|(?:list|name) (?:all|every)|all the|everything|how many times|how often|so far|over time"
    r"|(?:throughout|across) (?:our|my|all))\b",
    re.IGNORECASE,
)
# In such a request, these words say what to do with the notes, and not what they are about.
ABOUT_THE_TASK = re.compile(
    r"\b(?:(?:can|could) you|please|(?:give|tell|walk|take|show) me(?: through)?|provide|list"
    r"|(?:an? )?(?:\w+ )?(?:summary|overview|recap|timeline)|summari[sz]e|sum up|everything"
    r"|(?:in|the) order(?: in which)?|brought up|mention\w*|discuss\w*|talked about|covered"
    r"|(?:throughout|across|over|during|in|from) (?:all )?(?:of )?(?:our|my|the) "
    r"(?:conversation|chat|session|discussion|message)s?|over time|so far|how many times"
    r"|different|aspects|topics|only)\b ?",
    re.IGNORECASE,
)
NAMES_A_CONDITION = re.compile(r"\bwhen(?:ever)? (?:\w+ ){0,2}(?:ask|discuss)\w* (?:about|for)\b")
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
ORDINALS = {name: str(n) for n, name in enumerate(_ORDINALS.split(), 1)}
FIRST_PERSON = re.compile(r"\b(?:I|i|[Mm][ye]|[Ww]e|[Oo]ur|us)\b")

# Example sentences. The store's embedder places them, so with a multilingual embedder they also
# stand for their translations.

ABOUT_ONESELF = (
    "I have a serious allergy, so there are things I must avoid.",
    "I really dislike that kind of thing and never choose it.",
    "I prefer quiet, simple options over anything fancy.",
    "I live in a small town with my partner and our two children.",
    "I work as a teacher and my days start very early.",
    "I have a medical condition that limits what I can do.",
    "I can't afford to spend much at the moment.",
    "I love it, it has always been my favourite.",
    "I gave that up years ago and I won't go back.",
    "I'm afraid of it and it makes me anxious.",
    "My mother is elderly and I look after her.",
    "I only ever use one kind, as a matter of principle.",
)
NOT_ABOUT_ONESELF = (
    "Can you recommend some good options for me?",
    "What are the best ways to do this?",
    "Explain how this works, step by step.",
    "Write a short text about this subject.",
    "What is the difference between these two?",
    "Please rewrite this and fix the mistakes.",
    "Give me a list of ten ideas.",
    "Why does this code return an error?",
    "Tell me more about the second point.",
    "Where can I find more information about it?",
    "Thanks, that sounds great!",
    "Which of the following statements is correct?",
)
DEPENDS_ON_WHO_ASKS = (
    "Where should I go for my next holiday?",
    "Can you recommend something that would suit me?",
    "I'm thinking of buying a new one.",
    "We're planning something special for the weekend.",
    "Help me choose what to cook tonight.",
    "A friend invited me along, and I'm tempted.",
    "Is that a good idea for someone like me?",
    "I've been feeling worn out lately.",
    "Looking for a new hobby to try.",
    "What are some good resources for learning this?",
    "What happened with my order last time?",
    "Which products would you suggest?",
)
SAME_FOR_EVERYONE = (
    "What is the capital of Peru?",
    "Explain how a transistor works.",
    "Who wrote this famous novel, and in which year?",
    "Convert 40 pounds to kilograms.",
    "Write a poem about the sea.",
    "Translate this sentence into German.",
    "What is the derivative of this function?",
    "Why do volcanoes erupt?",
    "Write a function that sorts an array.",
    "What does this word mean?",
    "Tell me a riddle.",
    "How many species of whale are there?",
    "Thank you, that was very kind of you!",
    "Good evening! Lovely day, isn't it?",
)
WITHOUT_A_SUBJECT = (
    "Okay, so what would you recommend?",
    "Do you have any other ideas or suggestions?",
    "Which one would be the best choice for me?",
    "Can you tell me more, in more detail?",
    "What do you think I should do next?",
    "Sounds good, please go ahead and do that.",
    "Shall we carry on from where we stopped?",
    "Let's get back to what we were working on.",
    "Here I am again, so what comes next?",
)

# Times. The patterns read lower-cased text.

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = _MONTH_NAMES.split()
# The month in which each season starts, north of the equator.
SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}
DAYS_IN = {"day": 1, "week": 7, "fortnight": 14, "month": 30, "year": 365}
_ONES = "one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBERS = {
    **{name: n for n, name in enumerate(f"{_ONES} {_TEENS}".split(), 1)},
    **{name: 10 * n for n, name in enumerate(_TENS.split(), 2)},
} | {"couple": 2, "few": 3, "several": 4, "dozen": 12}

_MONTH = rf"(?P<month>{'|'.join(MONTHS)}|(?:{'|'.join(m[:3] for m in MONTHS)}|sept)\.?)"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_NUMBER = f"(?:{'|'.join(NUMBERS)})"
_COUNT = rf"(?P<count>\d{{1,3}}|{_NUMBER}(?:[ -]{_NUMBER}| of)?|a)"
_UNIT = rf"(?P<unit>{'|'.join(DAYS_IN)})"
_WEEKDAY = rf"(?P<weekday>{'|'.join(WEEKDAYS)})"
_SEASON = rf"(?P<season>{'|'.join(SEASONS)})"
# Each pattern with the kind of period that it names, the most exact first. A bare month, season
# or year needs a word before it, because "may" is also a verb and 2048 a number.
PERIODS = [
    (re.compile(rf"\b(?:{pattern})\b"), kind)
    for pattern, kind in [
        (rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)", "calendar"),
        (rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", "calendar"),
        (rf"{_MONTH} {_DAY}(?:,? ?{_YEAR})?", "calendar"),
        (rf"{_MONTH},? (?:of )?{_YEAR}", "calendar"),
        (rf"(?:in|during|of|last|early|late|mid)[ -]{_MONTH}", "calendar"),
        (rf"{_SEASON},? (?:of )?{_YEAR}", "season"),
        (rf"{_COUNT} {_UNIT}s? (?:ago|back)", "ago"),
        (rf"{_UNIT} before (?:yesterday|last)", "before last"),
        (r"night before last", "before last"),
        (rf"(?:last|past) {_COUNT} {_UNIT}s", "past"),
        (rf"past {_UNIT}", "past"),
        (rf"{_WEEKDAY},? (?:of )?last week", "weekday of last week"),
        (rf"(?:last|past|on|since|from) {_WEEKDAY}", "weekday"),
        (r"(?:last|past|(?:at|on|over) the) weekend", "weekend"),
        (rf"(?:(?P<last>last|past)|this|(?:in|over|during)(?: the)?) {_SEASON}", "season"),
        (rf"yesterday|last night|(?<!the )last {_UNIT}", "last"),
        (rf"(?:earlier|said?|told you|tell you) today|this (?:morning|{_UNIT})", "this"),
        (r"(?:did|was|were|had)\b.{1,60}\btoday", "this"),
        (rf"(?:in|during|of) {_YEAR}", "calendar"),
    ]
]
# Without one of these, a time such as "on Friday" or "3 May" may as well be the next one.
FIXES_A_TIME = re.compile(r"\d{4}|last|past|ago|back|yesterday|since|earlier")
LOOKS_BACK = re.compile(
    r"\b(?:did|(?:was|were|had|have) (?:i|we|you|it|there)"
    r"|(?:i|we|you) (?:said|told|asked|talked|discussed|mentioned)"
    r"|(?:what|who|where|when|which|why|how)(?: \w+){0,3}? (?:was|were|had|went|\w\w+[^e\W]ed)"
    r"|(?:notes?|chat|conversation|discussion)s? (?:from|on|in|of)|summar\w+|recap)\b"
)
ASKS_WHEN = re.compile(
    r"^\W*when\b|\bhow long\b|\b(?:what|which) (?:year|month|week|day|date|time)\b"
    r"|\bhow many (?:days|weeks|months|years)\b"
)
TIME_WORDS = frozenset(
    {"yesterday", "today", "tonight", "tomorrow", "ago", "recently", "last", "next", "since"}
    | {"week", "weeks", "weekend", "month", "months", "year", "years", *WEEKDAYS, *MONTHS}
) - {"may"}

# Imports and facts.

# What WhatsApp writes in place of a message, where nothing but the words shows it. The keys of
# imported notes depend on this pattern, so it must not change.
WHATSAPP_PLACEHOLDER = (
    r"\A(null|This message was deleted|You deleted this message)\Z|\A\S+ \(file attached\)$"
    "|\u200e?<This message was edited>"
    "|(\\A|\u200e)(image|video|audio|sticker|GIF|document) omitted$"
)
# What Claude's export writes in a message's plain text in place of a tool call.
CLAUDE_PLACEHOLDER = r"(```\s*)?This block is not supported on your current device yet\.(\s*```)?"

FILLERS = frozenset({"a", "an", "the", "s", "is", "has"})  # Two facts may differ in only these.
