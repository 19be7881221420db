"""lingtext serve: answers HTTP requests until it is stopped."""

from lingtext import config as configs
from lingtext.classifier import Classifier
from lingtext.commands.arguments import required
from lingtext.commands.flags import ServeFlags, listed
from lingtext.serving.server import serve


def run(flags: ServeFlags) -> None:
    model = Classifier(required(flags.workdir, "workdir"), head=flags.head, plugins=listed(flags.plugins))
    model.config.limits = configs.resolve({"limits": model.config.limits.to_dict()}, flags.overrides).limits
    given = {name: value for name in ("host", "port", "workers") if (value := getattr(flags, name)) is not None}
    serve(model, allow_host=listed(flags.allow_host), **given)
