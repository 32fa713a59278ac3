"""A shop's assistant, written with pydantic-ai and short enough for a small model on one core."""

from pydantic_ai import Agent

ORDERS = {"A17": "shipped on Monday", "B42": "waiting for payment"}
PRICES = {"kettle": 42.5, "lamp": 19.99}
INSTRUCTIONS = "You help the customers of a shop. Use the tools. Answer in one sentence."


def order_status(order_id: str) -> str:
    """The status of an order."""
    return ORDERS.get(order_id, "no such order")


def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    return "cancelled" if order_id in ORDERS else "no such order"


def price(product: str) -> str:
    """The price of a product."""
    dollars = PRICES.get(product.lower())
    return f"${dollars:.2f}" if dollars else "no such product"


agent = Agent(
    "openai-chat:granite-4.0-350m",
    instructions=INSTRUCTIONS,
    tools=[order_status, cancel_order, price],
    model_settings={"temperature": 0.7, "max_tokens": 64},
)


@agent.output_validator
def tidy(answer: str) -> str:
    return answer.replace("**", "").strip()
