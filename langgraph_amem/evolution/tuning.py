"""The constants of evolution, each with its reason."""

# A stretch shares the cost of the instructions. Its answer must still fit a model's output limit.
STRETCH_NOTES = 24
STRETCH_THREADS = 8
STRETCH_CHARS = 40_000
TURN_CHARS = 16_000  # About six pages of one turn are read: its text, tool calls and reply.
PLEASANTRY_CHARS = 400  # A longer reply to "ok" or "go on" says something itself.

# These caps bound a note's size, and so the cost of reading it.
MAX_KEYWORDS = 8
MAX_TAGS = 5
MAX_SITUATIONS = 3
MAX_TERM_CHARS = 40
MAX_SITUATION_CHARS = 80
MAX_CONTEXT_CHARS = 240
MAX_SUMMARY_CHARS = 600
MAX_DIGEST_CHARS = 2_400
MAX_FACTS_PER_NOTE = 8
MAX_FACT_CHARS = 240
MAX_LINKS_PER_NOTE = 5
MAX_REVISED_PER_NOTE = 3
MAX_REJECTIONS = 8

# A digest grows with its thread, so that the start is not squeezed out by what follows.
DIGEST_WORDS = 50
DIGEST_WORDS_PER_TURN = 4
MAX_DIGEST_WORDS = 240

# A stretch brings along about one older note and one known fact for each of its notes, and
# for each so many characters.
PAGE_CHARS = 8_000
SHOWN_NOTES = 3  # The least, as is the next.
SHOWN_FACTS = 10
SHOWN_STANDING = 8  # A correction may share no word with the standing fact that it corrects.
SHOWN_TAGS = 20
SHOWN_OPENING = 3  # A thread's first turns say how the rest is meant, such as a role-play.
SHOWN_TURNS = 2  # The turns just before a stretch say what its first words refer to.
SHOWN_UNDIGESTED = 10  # Earlier turns that no digest covers yet.
NEARBY_NOTES = 8  # The length of each search for candidates.
QUERY_CHARS = 3_000  # How much of a note those searches use.
PREVIOUS_TURN_CHARS = 900
EARLIER_TURN_CHARS = 500
GIST_CHARS = 200
AROUND_QUOTE_CHARS = 600  # The second look reads this much on each side of a claim's words.

# For estimates, from `python -m benchmarks.cost`.
CHARS_PER_TOKEN = 4
CALL_TOKENS = 1_400  # The instructions and schemas of both calls.
CANDIDATE_TOKENS = 110  # The older notes, facts and claims that each new note brings along.
ANSWER_TOKENS = 130  # For each note, with its share of a digest.
