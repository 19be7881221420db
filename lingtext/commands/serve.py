"""lingtext serve: answers HTTP requests until it is stopped."""

from lingtext.commands.arguments import required, with_limits
from lingtext.commands.flags import ServeFlags, listed
from lingtext.inference.classifier import Classifier
from lingtext.serving.server import serve


def run(flags: ServeFlags) -> None:
    model = Classifier(required(flags.workdir, "workdir"), head=flags.head, plugins=listed(flags.plugins))
    with_limits(model, flags.overrides)
    given = {name: value for name in ("host", "port", "workers") if (value := getattr(flags, name)) is not None}
    serve(model, allow_host=listed(flags.allow_host), allow_origin=listed(flags.allow_origin), **given)
