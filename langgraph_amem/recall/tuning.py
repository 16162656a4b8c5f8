"""The constants of recall, each with its reason."""

POOL = 100  # notes from each search
KEYWORD_WEIGHT = 0.35
PASSAGE_WEIGHT = 0.7
SEEDS = 30  # the best matches pass score along their links
THREAD_FLOW = 0.3
UNFINISHED_FLOW = 0.9  # a turn that failed or asked a question is continued by the next
LINK_FLOW = 0.1
RELEVANT = 0.25
RELATIVE_FLOOR = 0.2
# Of a note's score. What did not work is still worth a warning, but comes second.
OUTCOME_WEIGHT = {"worked": 1.25, "approved": 1.25, "failed": 0.7, "rejected": 0.7}
STANDING_SHARE = 0.3  # of the budget, for facts that the query did not ask for
MAX_STANDING = 64
MAX_LINE_CHARS = 1_500
MAX_REPLY_CHARS = 300
MAX_STEP_CHARS = 200
