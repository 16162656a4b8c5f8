"""The numbers of recall: first the fitted ones, then those set by hand, with their reasons."""

# `python -m benchmarks.fit` prints these, with their cross-validation.

# They add up to the log-odds that a note is the one needed. See `rank.signals`.
RANKING = {
    "closeness": 2.57,
    "reach": 5.47,
    "reply": 3.22,
    "reply leads": 2.08,
    "reply asked": 1.94,
    "reply echoes": -1.95,
    "wordy": -2.61,
    "only asks": -0.67,
    "quoted": 2.1,
    "broad": -3.0,
    "answer": 1.46,
    "question": -0.4,
    "period": 5.01,
    "says when": 1.56,
    "speaker": 2.57,
    "keywords": 0.62,
    "thread": 1.64,
    "length": 0.35,
    "names something": 0.76,
    "about oneself": 5.7,
    "first person": 1.45,
}
# They add up to the log-odds that the query needs any memory. See `rank.confidence_signals`.
CONFIDENCE = {
    "constant": -2.28,
    "closeness": 3.73,
    "tilted closeness": 5.32,
    "speaker": 5.7,
    "asks of the past": 3.34,
    "depends on who asks": 7.9,
    "reply closeness": 5.87,
    "vagueness": -6.99,
}
# What a message and a reply keep of their worth at each of `WIDTHS`.
SAID_KEPT = (0.25, 0.29, 0.42, 0.43)
REPLY_KEPT = (0.27, 0.28, 0.38, 0.49)
CALLS_KEPT = (0.89, 0.96, 1.0, 1.0)
GIST_KEPT = (0.49, 0.58, 0.84, 0.86)  # Of a message, for a broad query.

# These were chosen by `benchmarks.rubric`. Fitting goes by shared words, which undervalues what an
# LLM has reworded and overvalues a long reply.
SUMMARY_KEPT = 0.95  # What an LLM's summary keeps of a message,
SUMMARY_GIST = 0.8  # and what it adds by telling the reply.
BROAD_DIGEST = 6.0  # For a broad query, a digest is worth this many times as much.
# The log-odds that what is needed lies in the reply. See `rank.lean_signals`.
LEAN = {"constant": -4.8, "asks of reply": 4.7, "reply leads": 3.9, "closeness": 4.5}

# Log-odds that cannot be fitted, because the data has no feedback and few identifiers.
IDENTIFIER_WEIGHT = 5.0  # This is more than a neighbour can gain, so an exact match comes first.
HINT_WEIGHT = 1.0  # For a link that an LLM made, and for or against an outcome.

# Searching. Every note that is found is read, so the pools bound the cost of a recall.
MIN_POOL, MAX_POOL = 50, 100  # The dense search and the keyword search each return this many.
TOKENS_PER_POOLED_NOTE = 30  # A smaller budget shows fewer notes, so it needs a smaller pool.
SIDE_POOL = 30  # Each search of replies, of identifiers or of a named period returns this many.
DEEP_POOL = 200  # A pool grows by up to this many for the notes that are hidden or are copies.
MAX_QUERY_CHARS = 1_000
MAX_CUES = 64  # This many of the query's content words are looked for in a note's text.
CLEARLY_OWN = 0.3  # A note that lies further towards being about oneself gains no more.
SEARCH_TILT = 0.25  # Being about oneself counts as this much closeness in the search.
LABEL_WEIGHT = -1.3  # This cancels what a word scores as the speaker's name in front of a note.
DAYS_BEFORE, DAYS_AFTER = 2, 7  # A period's pull fades over these. Events are told afterwards.

# Follow-ups. A lean is the weight of the earlier messages against that of the new one.
FOLLOW_UP_VAGUENESS = 0.55  # A message this close to "what would you recommend?" has no subject.
FOLLOW_UP_WORDS = 4  # A message with more content words stands alone, even if it says "it".
FOLLOW_UP_DEPTH = 4  # This many earlier messages are looked through for the topic.
FOLLOW_UP_LEAN = 2.0  # For a message with no subject. One that has a subject leans half as much.

# A match is a closeness above the pool's floor, plus a share of the best BM25 score.
UNRELATED = 0.12  # Any two chat messages come about this close.
CLOSE = 0.3  # From here on, a note is about the query's subject.
SURE_CLOSENESS = 0.6  # An identifier, or a search by keywords alone, counts as this close.
MAX_FLOOR = 0.6  # A floor is at most this share of the best, or near-copies would score nothing.
KEYWORD_CLOSENESS = 0.28  # The best keyword match is worth this much closeness.

# What flows from a match to the notes around it.
SEEDS = 20  # Only the best matches pass anything on.
MESSAGE_FLOW = 0.85  # Lone messages lean on each other, as "yes, last Friday" does.
TURN_FLOW = 0.5  # A turn that holds its own reply mostly stands alone.
ACTION_LEAN = 0.9  # In a thread's last actions, the calls and the reply are what is needed.
DIGEST_SHARE = 0.2  # A digest gets this share of the odds that lie thinly over its thread.
BEST_FEW = 6  # This many of the best matches have their threads, passages and words looked into.
LAST_TURNS = 3  # This many turns, or turns with tool calls, make its ending.
THREAD_TURNS = 16  # A thread is read this far on each side of its best match.

# Abstaining.
MIN_CONFIDENCE = 0.2  # Below this, the matches give way to the last conversation, or to nothing.
SURE = 0.75  # From this confidence on, the whole budget may be used.
MIN_ALLOWANCE = 200  # A doubtful query gets this many tokens: a missed allergy costs far more.
MIN_CLOSENESS = 0.1  # Among a few notes, one that nothing else reached must be this close.

# Packing.
LINE, PASSAGE = 140, 500  # In characters.
WIDTHS = (LINE // 2, LINE, PASSAGE, 3 * PASSAGE)  # What each size shows of a message or a reply.
CALLS = (1, 2, 3, 6)  # The tool calls that it shows.
PRICE = 0.001  # A size must be worth this much, in the best note's odds, for the whole budget.
LIKELY = 0.1  # A note with this share of all the odds gets its key even in a full block.
CROWDING = 0.2  # For a broad query, this is what each better turn of the same time takes off.
STANDING_SHARE = 0.3  # Notes that the query did not ask for may take this share of the budget.
MAX_STANDING = 64
LAST_CONVERSATION_TOKENS = 100
MAX_COPIES = 3  # More notes than this that read alike are a routine, and count once.
MAX_MISSES = 12  # After this many sizes did not fit, the block counts as full.

RERANKED = 30  # A cross-encoder's cost grows with each note.
RERANKER_SECONDS = 30.0  # A reranker gets this long, or half of the time that a turn has left.
