"""The worker process. It runs under the user's interpreter, Python 3.10 or later, where nothing of ours
is installed. So it imports only the standard library, and modules of ours that do the same.
"""
