"""An agent that cannot be run by its name is refused with the function to write."""

import pytest

from tests.support.builders import write_task
from tests.support.scripted_model import using

NEEDY = """
from dataclasses import dataclass
from agents import Agent, RunContextWrapper, function_tool
from langgraph.graph import MessagesState, StateGraph
from langgraph.runtime import Runtime

@dataclass
class Customer:
    name: str

@function_tool
def whose(wrapper: RunContextWrapper[Customer]) -> str:
    return wrapper.context.name

def greeting(wrapper, agent):
    customer = wrapper.context
    return customer.name

def node(state, runtime: Runtime[Customer]):
    return {"messages": [("ai", runtime.context.name)]}

def plain_bug(state):
    return state.get("absent").name

in_prompt = Agent[Customer](name="a", model="gpt-4o", instructions=greeting)
in_tool = Agent(name="a", model="gpt-4o", tools=[whose])
in_node = StateGraph(MessagesState, context_schema=Customer).add_node(node).set_entry_point("node").compile()
buggy = StateGraph(MessagesState).add_node(plain_bug).set_entry_point("plain_bug").compile()
"""


def test_a_crash_for_want_of_a_context_is_told_from_a_bug(shop, frameworks_python):
    (shop.root / "needy.py").write_text(NEEDY)
    shop.model.script = using(("whose", {}))
    for name in ("in_prompt", "in_tool", "in_node", "buggy"):
        shop.task(name, target=f"needy.py:{name}")

    shop.run("--python", frameworks_python, exits=None)

    assert shop.attempt("buggy")["status"] == "failed"
    for name, symptom in [("in_prompt", "in greeting"), ("in_tool", "whose failed"), ("in_node", "in node")]:
        assert shop.attempt(name)["status"] == "error" and symptom in shop.attempt(name)["reason"]
    assert "Runner.run(agent, text, context=Customer(...))" in shop.said
    assert '[("user", text)]}, context=Customer(...))' in shop.said


@pytest.mark.parametrize(
    ("package", "advice"),
    [("google.adk.agents", "InMemoryRunner(agent).run_debug(text"), ("own", "str(agent.chat(text))")],
)
def test_an_agent_of_an_unknown_type_gets_its_function(cli, tmp_path, package, advice):
    source = f"class Bot:\n    __module__ = {package!r}\n    def chat(self, text): ...\nagent = Bot()\n"
    (tmp_path / "bot.py").write_text(source)
    write_task(tmp_path, target="bot.py:agent")

    done = cli("doctor")

    assert done.returncode == 2 and "it is of type Bot" in done.stderr and advice in done.stderr
