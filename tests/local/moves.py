"""The local server's scripted model, as a script for a model endpoint."""

from langchain_core.messages import convert_to_messages

from hango_eval.local.scripted import Prompt, next_move
from tests.support.scripted_model import Say


def scripted(asked):
    """Answers by the scripted model's rules, from what came over the wire alone."""
    move = next_move(Prompt.of(convert_to_messages(asked.body["messages"]), asked.tools))
    return move if isinstance(move, str) else Say(calls=[(move.tool, move.arguments)])
