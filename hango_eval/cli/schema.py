"""`hango-eval schema`."""

import json

import click


@click.command()
def command() -> None:
    """Print the JSON Schema of a task file."""
    from hango_eval.suite.task import Task

    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Task.model_json_schema()}
    schema["oneOf"] = [{"required": ["input"]}, {"required": ["steps"]}]
    click.echo(json.dumps(schema, indent=2, ensure_ascii=False))
