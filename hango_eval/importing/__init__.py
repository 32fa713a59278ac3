"""`add --from`: turning stored conversations into tasks.

records.py finds the records in a file, conversations.py reads each one's messages, drafts.py makes a task of
them, and files.py writes the tasks that the folder does not have yet.
"""
