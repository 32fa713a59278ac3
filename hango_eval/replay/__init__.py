"""Recording an attempt's model calls, and answering a later attempt's from that recording.

    a live attempt ──── Recorder ───► Capture ──► checked by replaying it once ──► RecordedAttempt
    a later attempt ─── Player ─────► the same requests get the same replies, or it has diverged

A `Capture` (capture.py) has the text of each request, and never leaves memory. Replaying it on the same code
shows which ids and times vary by themselves (variation.py). A `RecordedAttempt` (recording.py) keeps where
those are, a digest of the rest, and the replies. `runner/replay.py` decides what is replayed, and
`runner/run_recording.py` what is kept.
"""
