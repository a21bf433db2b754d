"""Write the table of models from the zoo: python docs/models.py"""

from pathlib import Path

from unimask.config.load import load_config
from unimask.config.zoo import describe_zoo

INTRODUCTION = """\
# Models

Each model is a file under `zoo/`, and its name works wherever a config does. `python docs/models.py` writes this \
page from those files. [Speed](speed.md#every-model) has each model's cost, and [results](results.md) its scores.

| Config | What it is | Experts: mask, score | Differs from its source |
|---|---|---|---|
"""


def code(text):
    return "`" + text.replace("|", "\\|") + "`"


def experts(config):
    steps = [step for tower in config.towers().values() for step in tower.steps.values()]
    for name, expert in {name: expert for step in steps for name, expert in step.experts.items()}.items():
        yield f"{name}: {' + '.join(map(code, expert.kinds))}, {expert.score.by}"
    for name, expert in config.model.link.experts.items():
        yield f"link, {name}: {' and '.join(map(code, dict.fromkeys(expert.masks)))}, {expert.score}"
    for name, expression in config.masks.items():
        if any(name in kind or name == e.weight for e in config.model.experts.values() for kind in e.kinds):
            yield f"with {code(f'{name} = {expression}')}"


def page():
    lines = []
    for model in describe_zoo():
        differs = "<br>".join(model["differs"]).replace("|", "\\|").replace("*", "\\*")
        masks = "<br>".join(experts(load_config(model["config"]).config))
        lines.append(f"| {code(model['config'])} | {model['about']} | {masks} | {differs} |\n")
    return INTRODUCTION + "".join(lines)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
