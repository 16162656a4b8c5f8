"""The constants of background work, each with its reason."""

# Caps that keep a note's size, and so the cost of reading it, bounded.
MAX_INBOUND_LINKS = 12  # a note with this many takes no more; thread links are apart
MAX_REVISIONS = 12  # the first is always kept, to fall back on
MAX_SUPPORTS = 64
MAX_KEYWORDS = 8
MAX_TAGS = 5
MAX_TERM_CHARS = 40
MAX_CONTEXT_CHARS = 240
MAX_FACTS_PER_NOTE = 5
MAX_FACT_CHARS = 240
MAX_REVISED_PER_NOTE = 3

# What the LLM is shown: about 3,000 tokens at most.
SHOWN_NOTES = 5
SHOWN_FACTS = 8
SHOWN_TAGS = 30
NEARBY_NOTES = 24  # where tags in use, and facts to confirm, are looked for
SHOWN_TEXT_CHARS = 3_000
SHOWN_PART_CHARS = 400  # of a neighbour, a reply or a tool call

# On `Embedder.closeness`. A fact and its correction score 0.23 to 0.85, unrelated ones about 0.1.
SAME_SUBJECT_CLOSENESS = 0.2
UNNAMED_SUBJECT_CLOSENESS = 0.5  # for a stated fact, which has no subject to compare
DUPLICATE_CLOSENESS = 0.85

RETRY_SECONDS = (0.5, 1.5, 4.5)  # then the job has failed
OUTAGE_FAILURES = 4  # in a row; later ones are blamed on the service, not on the note
OUTAGE_PAUSE_SECONDS = (1, 2, 4, 8, 15, 30)
OUTAGE_ATTEMPTS = 30  # a quarter of an hour: no note blocks its namespace for ever
LEASE_SECONDS = 15.0  # how long a dead worker holds a job; a live one renews at a third
TICK_SECONDS = 1.0  # flushing the disk, and looking for other processes' jobs
SWEEP_SECONDS = 10.0
DRAFT_SECONDS = 600.0  # a turn that has not ended by then is taken as it stands
STOP_SECONDS = 2.0
