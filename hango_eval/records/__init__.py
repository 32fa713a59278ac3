"""What a run leaves: transcripts, the results file, the journal and logs, and what of them may be shared."""
