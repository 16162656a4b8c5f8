"""The timing of background work, with the reason for each constant."""

POLL_SECONDS = 10.0  # How soon a stretch that waits is looked at again, if nothing wakes it.

RETRY_SECONDS = (0.5, 1.5, 4.5)  # The pauses between a job's attempts. After them it has failed.
OUTAGE_FAILURES = 4  # After this many failures in a row, the service is blamed and not the note.
OUTAGE_PAUSE_SECONDS = (1, 2, 4, 8, 15, 30)
OUTAGE_SPLIT_ATTEMPTS = 8  # After a minute, one note of the stretch may be causing the errors.
OUTAGE_ATTEMPTS = 30  # After a quarter of an hour, a note stops blocking its namespace.

INDEX_BATCH = 32  # So many notes are indexed together,
INDEX_CHARS = 64_000  # unless they are longer than this, as other namespaces wait meanwhile.
EMBED_BATCH = 32
EMBED_ATTEMPTS = 3  # A text that fails this often while the embedder is up is set aside,
EMBED_REST_SECONDS = 600.0  # and is tried again after this long.

LEASE_SECONDS = 15.0  # How long a dead worker holds a job. A live one renews at a third of it.
TICK_SECONDS = 1.0  # How often the disk is flushed, and other processes' jobs are looked for.
QUIET_POLL_SECONDS = 8.0  # While a server has no new jobs, that interval doubles up to this.
RECHECK_SECONDS = 300.0  # On a server, a stretch that waits is looked at again after this long.
SLOW_JOB_SECONDS = 1.0  # A job that takes longer may be hung, so its lane gets a spare thread.
SPARE_THREADS = 32

SWEEP_SECONDS = 10.0
SWEEP_SLICE = 16  # Expired records erased in one go, so that turns never wait long behind them.
SWEEP_PAUSE_SECONDS = 0.01
DRAFT_SECONDS = 600.0  # A turn that has not ended by then is taken as it stands.
STOP_SECONDS = 2.0

# How long a turn's note may wait for an absent server, which remembers erasures for as long.
OUTBOX_SECONDS = 24 * 3600.0
PRUNE_SECONDS = 3600.0

STATUS_SECONDS = 5.0  # After this, `status()` reports the server as unreachable.
VERIFY_SECONDS = 15.0  # After this, a store opens without its embedder and checks it later.
